# Each target first installs what it needs and the machine lacks (scripts/setup.sh).
#
#   make build                     the addon, the BPF object and the agent
#   make demo                      real connections through two nodes in namespaces
#   make demo SHELL_ON=node-a      then a shell on node-a, node-b, client, pod-a, pod-b or outside
#   make demo CNI=routed           routed veths in place of a bridge and an overlay
#   make test                      lint, then the unit, kernel and cluster tests
#   make test T=kernel N=hostPort  no lint; only files that match T and test names that match N
#   make lint, make format, make clean

.PHONY: build demo test lint format clean
.NOTPARALLEL:

build:
	@scripts/setup.sh build
	@scripts/build.sh

demo: build
	@scripts/setup.sh lab
	@scripts/demo.sh $(if $(CNI),--cni $(CNI)) $(if $(SHELL_ON),--shell-on $(SHELL_ON))

test: build $(if $(T)$(N),,lint)
	@scripts/setup.sh lab cluster
	@scripts/test.sh $(T) $(if $(N),--testNamePattern '$(N)')

lint:
	@scripts/setup.sh lint
	@scripts/lint.sh

format:
	@scripts/setup.sh lint
	@scripts/lint.sh --fix

clean:
	rm -rf build dist compile_commands.json
