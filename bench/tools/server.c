/*
 * Usage: server LETTER GREET_PORT ECHO_PORT SINK_PORT
 *
 * In both families, greets with the letter, echoes TCP and UDP, and reads a stream to its end.
 */
#include "tool.h"
#include <pthread.h>

static int listen_on(int port)
{
	int fd = bind_to(open_socket(AF_INET6, SOCK_STREAM, 0), "::", port);

	must(listen(fd, 1024), "listen");
	return fd;
}

static void *echo_stream(void *listener)
{
	char message[64];

	for (;;) {
		int fd = accept(*(int *)listener, NULL, NULL);

		for (ssize_t length; (length = recv(fd, message, sizeof(message), 0)) > 0;)
			send(fd, message, length, MSG_NOSIGNAL);
		close(fd);
	}
}

static void *drain_stream(void *listener)
{
	static char block[BLOCK];

	for (;;) {
		int fd = accept(*(int *)listener, NULL, NULL);

		while (recv(fd, block, sizeof(block), 0) > 0)
			continue;
		close(fd);
	}
}

static void *echo_datagrams(void *socket)
{
	char message[64];

	for (int fd = *(int *)socket;;) {
		union endpoint from;
		socklen_t size = sizeof(from);
		ssize_t length =
		        must(recvfrom(fd, message, sizeof(message), 0, &from.any, &size), "recv");

		sendto(fd, message, length, 0, &from.any, size);
	}
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	begin();

	int greeter = listen_on(atoi(argv[2])), stream = listen_on(atoi(argv[3]));
	int datagrams = bind_to(open_socket(AF_INET6, SOCK_DGRAM, 0), "::", atoi(argv[3]));
	int sink = listen_on(atoi(argv[4]));
	pthread_t thread;

	pthread_create(&thread, NULL, echo_stream, &stream);
	pthread_create(&thread, NULL, echo_datagrams, &datagrams);
	pthread_create(&thread, NULL, drain_stream, &sink);
	puts("0");
	for (char byte;;) {
		int fd = accept(greeter, NULL, NULL);

		send(fd, argv[1], 1, MSG_NOSIGNAL);
		recv(fd, &byte, 1, 0);
		close(fd);
	}
}
