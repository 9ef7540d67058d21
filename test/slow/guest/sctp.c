/*
 * Both ends of SCTP tests, since Node.js has no such sockets. Every socket has one address.
 *
 *   sctp serve NAME PORT ADDRESS...
 *       Greets each association with "NAME CLIENT CLIENT_PORT", then echoes its messages.
 *   sctp client TIMEOUT_MS
 *       Answers each line of its input with one line, which is an errno's name if that fails:
 *         open FROM FROM_PORT ADDRESS PORT    gives "HANDLE GREETING"
 *         echo HANDLE SIZE COUNT              sends that many messages, and compares the echoes
 *         close HANDLE, abort HANDLE
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define LONGEST_RUN_SECONDS 1200
#define SCTP_NODELAY 3

static char message[1 << 17];
static struct timeval timeout;

static struct addrinfo *parse(const char *address, const char *port)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV}, *parsed;

	if (getaddrinfo(address, port, &hints, &parsed))
		errx(2, "%s port %s is no address", address, port);
	return parsed;
}

static int bound_socket(const char *address, const char *port)
{
	struct addrinfo *own = parse(address, port);
	int fd = socket(own->ai_family, SOCK_STREAM, IPPROTO_SCTP), on = 1;

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(fd, IPPROTO_SCTP, SCTP_NODELAY, &on, sizeof(on)) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) ||
	    bind(fd, own->ai_addr, own->ai_addrlen))
		err(1, "an SCTP socket on %s port %s", address, port);
	return fd;
}

static bool is_child(void)
{
	if (fork())
		return false;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return true;
}

static void accept_all(int listener, const char *name)
{
	for (;;) {
		struct sockaddr_storage peer;
		socklen_t size = sizeof(peer);
		char host[NI_MAXHOST], port[NI_MAXSERV];
		int fd = accept(listener, (struct sockaddr *)&peer, &size);

		if (fd >= 0 && is_child()) {
			getnameinfo((struct sockaddr *)&peer, size, host, sizeof(host), port,
			            sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV);

			ssize_t length = sprintf(message, "%s %s %s", name, host, port);

			while (length > 0 && send(fd, message, length, MSG_NOSIGNAL) > 0)
				length = recv(fd, message, sizeof(message), 0);
			exit(0);
		}
		close(fd);
	}
}

static void serve(const char *name, const char *port, char **addresses)
{
	signal(SIGCHLD, SIG_IGN);
	for (; *addresses; addresses++) {
		int listener = bound_socket(*addresses, port);

		if (listen(listener, 64))
			err(1, "listen");
		if (is_child())
			accept_all(listener, name);
	}
	puts("listening");
	pause();
}

static const char *failure(void)
{
	return errno == EAGAIN || errno == EINPROGRESS ? "ETIMEDOUT" : strerrorname_np(errno);
}

static const char *abort_association(int fd)
{
	struct linger at_once = {1, 0};

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
	close(fd);
	return "ok";
}

static const char *open_association(int fd, const struct addrinfo *to)
{
	int start = sprintf(message, "%d ", fd);
	ssize_t length =
	        connect(fd, to->ai_addr, to->ai_addrlen) ?: recv(fd, message + start, 200, 0);

	if (length < 0) {
		const char *why = failure();

		abort_association(fd);
		return why;
	}
	message[start + length] = 0;
	return message;
}

static const char *echo(int fd, size_t size, size_t count)
{
	static char sent[sizeof(message)];
	size_t total = size * count;

	if (total > sizeof(sent))
		errx(2, "%zu bytes are too many", total);
	for (size_t i = 0; i < total; i++)
		sent[i] = rand();
	for (size_t i = 0; i < count; i++) {
		if (send(fd, sent + i * size, size, MSG_NOSIGNAL) < 0)
			return failure();
	}
	for (size_t got = 0; got < total;) {
		ssize_t length = recv(fd, message + got, total - got, 0);

		if (length <= 0)
			return length ? failure() : "closed";
		got += length;
	}
	return memcmp(sent, message, total) ? "corrupt" : "ok";
}

static const char *obey(const char *line)
{
	char from[64], from_port[8], address[64], port[8];
	int fd, size, count;

	if (sscanf(line, "open %63s %7s %63s %7s", from, from_port, address, port) == 4)
		return open_association(bound_socket(from, from_port), parse(address, port));
	if (sscanf(line, "echo %d %d %d", &fd, &size, &count) == 3)
		return echo(fd, size, count);
	if (sscanf(line, "close %d", &fd) == 1)
		return close(fd) ? failure() : "ok";
	if (sscanf(line, "abort %d", &fd) == 1)
		return abort_association(fd);
	errx(2, "not a command: %s", line);
}

int main(int argc, char **argv)
{
	char line[256];

	alarm(LONGEST_RUN_SECONDS);
	setlinebuf(stdout);
	if (argc > 4 && !strcmp(argv[1], "serve"))
		serve(argv[2], argv[3], argv + 4);
	if (argc != 3)
		errx(2, "usage: sctp serve NAME PORT ADDRESS... | sctp client TIMEOUT_MS");
	timeout = (struct timeval){atoi(argv[2]) / 1000, atoi(argv[2]) % 1000 * 1000};
	while (fgets(line, sizeof(line), stdin))
		puts(obey(line));
	return 0;
}
