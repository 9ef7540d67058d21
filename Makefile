# Each target first installs what it needs and the machine lacks (scripts/setup.sh).
#
#   make build                     the addon, the BPF object and the agent
#   make demo                      real connections through two nodes in namespaces
#   make demo SHELL_ON=node-a      then a shell on node-a, node-b, client, pod-a, pod-b or outside
#   make demo CNI=routed           routed veths in place of a bridge and an overlay
#   make unit                      lint, types and the unit tests, with no root
#   make test                      lint, then the unit, kernel and cluster tests
#   make test T=kernel N=hostPort  no lint; only files that match T and test names that match N
#   make test-ci                   make test, the cases tagged ci, then test/slow
#   make test-full                 make test-ci, the cases tagged long, then the suite with the cache on;
#                                  with T or N, whatever matches
#   make soak                      the churn test, 20 times as long
#   make bench                     speed beside kube-proxy; rewrites the figures in the docs
#   make bench ONLY=traffic,idle   some parts, which leave the docs alone unless SAVE=1
#   make reference                 writes the tables of docs/reference.md from the code
#   make lint, make format, make clean

.PHONY: build demo unit reference test test-ci test-full slow-tools long-tools soak bench lint format clean
.NOTPARALLEL:

FILTER = $(strip $(T) $(if $(N),--testNamePattern '$(N)'))

build:
	@scripts/setup.sh build
	@scripts/build.sh

demo: build
	@scripts/setup.sh lab
	@scripts/demo.sh $(if $(CNI),--cni $(CNI)) $(if $(SHELL_ON),--shell-on $(SHELL_ON))

unit: build
	@scripts/setup.sh lint unit
	@scripts/unit.sh

reference:
	@scripts/setup.sh
	@scripts/reference.sh

test: build $(if $(FILTER),,lint)
	@scripts/setup.sh lab cluster
	@$(if $(FILTER),scripts/setup-for-tests.sh $(T))
	@scripts/test.sh --project=unit --project=kernel --project=cluster $(or $(FILTER),--tagsFilter='!ci && !long')

slow-tools:
	@scripts/setup.sh lab cluster qemu package kubelet
	@scripts/build-release.sh
	@scripts/fill-npm-cache.sh
	@scripts/lab-images.sh

long-tools:
	@scripts/setup.sh arm64
	@scripts/lab-images.sh kubeadm

test-ci: test slow-tools
	@scripts/test.sh --project=kernel --project=cluster --tagsFilter='ci && !long'
	@scripts/test.sh --project=slow --tagsFilter='!long'

# A filter gets one run over all projects, since it may match nothing in some of them.
test-full: $(if $(FILTER),build slow-tools,test-ci) long-tools
	@scripts/test.sh $(or $(FILTER),--project='!fast-path' --tagsFilter=long)
	@$(if $(FILTER),,scripts/test.sh --project=xdp --project=fast-path --tagsFilter='!long')

soak: build
	@scripts/setup.sh lab
	@LAB_SOAK=20 scripts/test.sh test/slow/scale.test.ts --testNamePattern churn

bench: build
	@scripts/setup.sh lab cluster bench
	@scripts/bench.sh $(if $(ONLY),--only $(ONLY)) $(if $(SAVE),--save)

lint:
	@scripts/setup.sh lint
	@scripts/lint.sh

format:
	@scripts/setup.sh lint
	@scripts/lint.sh --fix

clean:
	rm -rf build dist compile_commands.json
