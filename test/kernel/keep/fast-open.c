/*
 * Two connections by TCP Fast Open, which Node's sockets lack.
 *
 *   fast-open serve ADDRESS PORT   Prints each client, what it sent, and whether that was in its
 * SYN. fast-open dial ADDRESS PORT    Sends "hello" on each, and waits for its end.
 */
#include <err.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CONNECTIONS 2

static void serve(const struct addrinfo *at)
{
	int listener = socket(at->ai_family, SOCK_STREAM, 0), queue = 8;

	if (setsockopt(listener, IPPROTO_TCP, TCP_FASTOPEN, &queue, sizeof(queue)) ||
	    bind(listener, at->ai_addr, at->ai_addrlen) || listen(listener, queue))
		err(1, "listen");
	puts("ready");
	fflush(stdout);
	for (int i = 0; i < CONNECTIONS; i++) {
		struct sockaddr_storage peer;
		struct tcp_info info;
		socklen_t peer_size = sizeof(peer), info_size = sizeof(info);
		char client[NI_MAXHOST], text[256] = {};
		int fd = accept(listener, (struct sockaddr *)&peer, &peer_size);

		if (read(fd, text, sizeof(text) - 1) < 0 ||
		    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &info_size))
			err(1, "read");
		getnameinfo((struct sockaddr *)&peer, peer_size, client, sizeof(client), NULL, 0,
		            NI_NUMERICHOST);
		printf("%s %s, %s the SYN\n", client, text,
		       info.tcpi_options & TCPI_OPT_SYN_DATA ? "in" : "after");
		close(fd);
	}
}

static void dial(const struct addrinfo *to)
{
	for (int i = 0; i < CONNECTIONS; i++) {
		int fd = socket(to->ai_family, SOCK_STREAM, 0);
		char end;

		if (sendto(fd, "hello", 5, MSG_FASTOPEN, to->ai_addr, to->ai_addrlen) < 0 ||
		    read(fd, &end, 1) < 0)
			err(1, "send");
		close(fd);
	}
}

int main(int argc, char **argv)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST}, *address;

	if (argc != 4 || getaddrinfo(argv[2], argv[3], &hints, &address))
		errx(1, "usage: fast-open serve|dial ADDRESS PORT");
	alarm(30);
	if (strcmp(argv[1], "serve") == 0)
		serve(address);
	else
		dial(address);
	return 0;
}
