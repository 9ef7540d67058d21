/* Answers one UDP and one TCP port as the lab's servers do, but is bound to lo like a resolver. */
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define HEADER_SIZE 160

static int listen_on(const char *address, const char *port, int type)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = type}, *at;
	int on = 1;

	if (getaddrinfo(address, port, &hints, &at))
		exit(2);

	int fd = socket(at->ai_family, type, 0);

	if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof("lo")) ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(fd, at->ai_addr, at->ai_addrlen) || (type == SOCK_STREAM && listen(fd, 16))) {
		perror(address);
		exit(1);
	}
	freeaddrinfo(at);
	return fd;
}

static void answer(int fd)
{
	char message[1024];
	struct sockaddr_storage from;
	socklen_t size = sizeof(from);

	snprintf(message, sizeof(message), "%-*s", HEADER_SIZE, "{\"backend\":\"resolver\"}");

	ssize_t got = recvfrom(fd, message + HEADER_SIZE, sizeof(message) - HEADER_SIZE, 0,
	                       (struct sockaddr *)&from, &size);

	if (got > 0)
		sendto(fd, message, HEADER_SIZE + got, 0, (struct sockaddr *)&from, size);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;

	struct pollfd fds[] = {{listen_on(argv[1], argv[2], SOCK_DGRAM), POLLIN, 0},
	                       {listen_on(argv[1], argv[2], SOCK_STREAM), POLLIN, 0}};

	puts("ready");
	fflush(stdout);
	while (poll(fds, 2, -1) > 0) {
		if (fds[0].revents)
			answer(fds[0].fd);
		if (fds[1].revents) {
			int connection = accept(fds[1].fd, NULL, NULL);

			answer(connection);
			close(connection);
		}
	}
	return 1;
}
