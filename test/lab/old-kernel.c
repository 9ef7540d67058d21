/*
 * Preloaded, this makes the kernel seem to lack something. With SPOIL="666962 787878", those first
 * bytes become the second in each netlink request, which the real kernel then refuses. With NO_TCX,
 * a query of a TCX hook fails as it does before Linux 6.6.
 */
#define _GNU_SOURCE
#include <bpf/bpf.h>
#include <dlfcn.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))

ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *request, size_t size)
{
	const char *spoil = getenv("SPOIL");
	size_t length = spoil ? strlen(spoil) / 4 : 0;
	unsigned char from[32], to[32];

	for (size_t i = 0; i < length; i++) {
		sscanf(spoil + 2 * i, "%2hhx", &from[i]);
		sscanf(spoil + 2 * (length + i) + 1, "%2hhx", &to[i]);
	}
	for (char *at; length && (at = memmem(request, size, from, length));)
		memcpy(at, to, length);
	return REAL(mnl_socket_sendto)(socket, request, size);
}

int bpf_prog_query(int target, enum bpf_attach_type type, __u32 flags, __u32 *attach_flags,
                   __u32 *ids, __u32 *count)
{
	if (getenv("NO_TCX"))
		return -(errno = EINVAL);
	return REAL(bpf_prog_query)(target, type, flags, attach_flags, ids, count);
}
