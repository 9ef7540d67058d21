/*
 * Usage: cable tun|tap NAME PEER_NETNS
 * Makes device NAME here and eth0 in the peer's namespace, and carries packets between them.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static struct pollfd make_device(const char *kind, const char *name)
{
	struct ifreq request = {.ifr_flags = IFF_NO_PI | (strcmp(kind, "tap") ? IFF_TUN : IFF_TAP)};
	int fd = open("/dev/net/tun", O_RDWR);

	snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request))
		err(1, "%s", name);
	return (struct pollfd){.fd = fd, .events = POLLIN};
}

int main(int argc, char **argv)
{
	static char packet[65536];
	struct pollfd ends[2];

	if (argc != 4)
		errx(2, "usage: cable tun|tap NAME PEER_NETNS");
	ends[0] = make_device(argv[1], argv[2]);
	if (setns(open(argv[3], O_RDONLY), CLONE_NEWNET))
		err(1, "%s", argv[3]);
	ends[1] = make_device(argv[1], "eth0");
	puts("ready");
	fflush(stdout);

	while (poll(ends, 2, -1) > 0) {
		for (int i = 0; i < 2; i++) {
			if (!ends[i].revents)
				continue;

			ssize_t size = read(ends[i].fd, packet, sizeof(packet));

			if (size < 0)
				err(1, "read");
			/* This fails while the other end is down. */
			if (write(ends[!i].fd, packet, size) < 0)
				warn("write");
		}
	}
	err(1, "poll");
}
