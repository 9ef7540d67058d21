/* Preloaded into the agent. With KILL_AT="swap 3", SIGKILL comes just before the third swap of a
 * hook. */
#define _GNU_SOURCE
#include <bpf/bpf.h>
#include <dlfcn.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <linux/rtnetlink.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))

static void before(const char *step)
{
	static int count;
	const char *moment = getenv("KILL_AT");
	size_t length = strlen(step);

	if (moment && !strncmp(moment, step, length) && ++count == atoi(moment + length))
		raise(SIGKILL);
}

int bpf_obj_pin(int fd, const char *path)
{
	before("pin");
	return REAL(bpf_obj_pin)(fd, path);
}

int bpf_link_update(int link, int program, const struct bpf_link_update_opts *options)
{
	before("swap");
	return REAL(bpf_link_update)(link, program, options);
}

int bpf_link_detach(int link)
{
	before("detach");
	return REAL(bpf_link_detach)(link);
}

int bpf_map_delete_elem(int map, const void *key)
{
	struct bpf_map_info info = {};
	__u32 size = sizeof(info);

	bpf_obj_get_info_by_fd(map, &info, &size);
	if (!strcmp(info.name, "fl_frontends"))
		before("frontend");
	if (!strcmp(info.name, "fl_flows"))
		before("delete");
	return REAL(bpf_map_delete_elem)(map, key);
}

ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *bytes, size_t size)
{
	const struct nlmsghdr *message = bytes;

	if (message->nlmsg_type == RTM_DELTFILTER)
		before("detach");
	if (message->nlmsg_type == (NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_NEW))
		before("create");
	if (message->nlmsg_type == (NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE))
		before("forget");
	return REAL(mnl_socket_sendto)(socket, bytes, size);
}
