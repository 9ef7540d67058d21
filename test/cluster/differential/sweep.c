/*
 * Both ends of the differential test's probes, of which a round makes tens of thousands.
 *
 *   sweep serve NAME ADDRESS PORT [ADDRESS PORT]...
 *       Answers each connection, and each question of one byte, with "NAME:PORT CLIENT".
 *   sweep dial|dial-bound PROBES REPEATS TIMEOUT_MS
 *       Reads lines of "TCP|UDP ADDRESS PORT" and probes each from new sockets, until one fails.
 *       A line's first socket asks REPEATS more times, and must get the same answer.
 *       Prints "LINE ANSWER", "LINE ERRNO_NAME" or "LINE changed" when a line has a new outcome.
 *       With dial-bound each socket first binds a port, so that it is not resolved in connect().
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define MOST_TARGETS 16384
#define TEXT 96

struct target {
	struct addrinfo *address;
	int fd;
	bool accepted;
	int probes;
	int repeats;
	long deadline;
	char last[TEXT];
};

static struct target targets[MOST_TARGETS];
static int poller, probes, repeats, timeout, under_way;
static bool binds_port;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static struct addrinfo *parse(const char *address, const char *port, int type)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = type};
	struct addrinfo *parsed;

	if (getaddrinfo(address, port, &hints, &parsed))
		errx(2, "%s port %s is no address", address, port);
	return parsed;
}

static void set(int fd, int level, int option, int value)
{
	if (setsockopt(fd, level, option, &value, sizeof(value)))
		err(1, "setsockopt");
}

static void watch(struct target *target)
{
	struct epoll_event event = {EPOLLIN, {.ptr = target}};

	epoll_ctl(poller, EPOLL_CTL_ADD, target->fd, &event);
}

static void open_socket(struct target *target)
{
	target->fd =
	        socket(target->address->ai_family, target->address->ai_socktype | SOCK_NONBLOCK, 0);
	if (target->fd < 0)
		err(1, "socket");
	watch(target);
}

static bool is_tcp(const struct target *target)
{
	return target->address->ai_socktype == SOCK_STREAM;
}

static void hold_connection(int fd, const char *text)
{
	struct target *connection = calloc(1, sizeof(*connection));

	if (!connection)
		err(1, "calloc");
	connection->fd = fd;
	connection->accepted = true;
	snprintf(connection->last, TEXT, "%.*s", TEXT - 1, text);
	watch(connection);
}

static void answer_again(struct target *connection)
{
	char question;

	if (recv(connection->fd, &question, 1, 0) == 1) {
		send(connection->fd, connection->last, strlen(connection->last), MSG_NOSIGNAL);
		return;
	}
	close(connection->fd);
	free(connection);
}

static void answer(const struct target *target)
{
	struct sockaddr_storage storage;
	struct sockaddr *peer = (struct sockaddr *)&storage;
	socklen_t size = sizeof(storage);
	char client[TEXT], text[2 * TEXT];
	int fd = is_tcp(target) ? accept(target->fd, peer, &size) : target->fd;

	if (fd < 0 || (!is_tcp(target) && recvfrom(fd, text, 1, 0, peer, &size) < 0))
		return;
	getnameinfo(peer, size, client, sizeof(client), NULL, 0, NI_NUMERICHOST);
	sendto(fd, text, sprintf(text, "%s %s", target->last, client), MSG_NOSIGNAL, peer, size);
	if (is_tcp(target))
		hold_connection(fd, text);
}

static void serve(const char *name, char **pairs)
{
	struct epoll_event event;

	for (struct target *target = targets; pairs[0] && pairs[1]; pairs += 2) {
		for (int tcp = 0; tcp < 2; tcp++, target++) {
			target->address = parse(pairs[0], pairs[1], tcp ? SOCK_STREAM : SOCK_DGRAM);
			snprintf(target->last, TEXT, "%s:%s", name, pairs[1]);
			open_socket(target);
			set(target->fd, SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20);
			if (bind(target->fd, target->address->ai_addr,
			         target->address->ai_addrlen) ||
			    (tcp && listen(target->fd, 4096)))
				err(1, "%s port %s", pairs[0], pairs[1]);
		}
	}
	puts("listening");
	fflush(stdout);
	for (;;) {
		if (epoll_wait(poller, &event, 1, -1) != 1)
			continue;

		struct target *target = event.data.ptr;

		if (target->accepted)
			answer_again(target);
		else
			answer(target);
	}
}

static void report(struct target *target, const char *outcome)
{
	if (strcmp(target->last, outcome))
		printf("%td %s\n", target - targets, strcpy(target->last, outcome));
}

static void finish(struct target *target, const char *outcome)
{
	/* A reset leaves nothing in TIME_WAIT for a later probe to run into. */
	struct linger reset = {1, 0};

	report(target, outcome);
	setsockopt(target->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	close(target->fd);
	target->deadline = 0;
	under_way--;
}

static void probe(struct target *target)
{
	const struct addrinfo *to = target->address;
	struct sockaddr_storage any = {.ss_family = to->ai_family};

	open_socket(target);
	/* Otherwise some ICMP errors wake nobody. */
	if (to->ai_family == AF_INET)
		set(target->fd, IPPROTO_IP, IP_RECVERR, 1);
	else
		set(target->fd, IPPROTO_IPV6, IPV6_RECVERR, 1);
	if (binds_port && bind(target->fd, (struct sockaddr *)&any, to->ai_addrlen))
		err(1, "bind");
	target->probes++;
	target->deadline = now() + timeout;
	under_way++;
	if (connect(target->fd, to->ai_addr, to->ai_addrlen) && errno != EINPROGRESS)
		finish(target, strerrorname_np(errno));
	/* This fails for a local drop and a local reject alike. What follows tells them apart. */
	else if (!is_tcp(target))
		send(target->fd, "?", 1, 0);
}

/* Called when the socket is ready, or has run out of time. */
static void collect(struct target *target)
{
	char text[TEXT] = {};
	int error = 0;
	socklen_t size = sizeof(error);

	/* This also gives an ICMP error that came while connect() held the socket. */
	getsockopt(target->fd, SOL_SOCKET, SO_ERROR, &error, &size);
	if (error || recv(target->fd, text, sizeof(text) - 1, 0) <= 0) {
		finish(target, strerrorname_np(error ?: ETIMEDOUT));
		return;
	}
	if (target->probes == 1 && target->repeats && strcmp(target->last, text)) {
		finish(target, "changed");
		return;
	}
	if (target->repeats < repeats) {
		report(target, text);
		target->repeats++;
		target->deadline = now() + timeout;
		send(target->fd, "?", 1, MSG_NOSIGNAL);
		return;
	}
	finish(target, text);
	if (target->probes < probes)
		probe(target);
}

static void dial(void)
{
	char protocol[4], address[TEXT], port[6];
	struct epoll_event events[64];
	int count = 0, started = 0;

	while (scanf("%3s %95s %5s", protocol, address, port) == 3) {
		if (count == MOST_TARGETS)
			errx(2, "more than %d lines", MOST_TARGETS);
		targets[count++].address =
		        parse(address, port, strcmp(protocol, "TCP") ? SOCK_DGRAM : SOCK_STREAM);
	}
	for (long last = 0; started < count || under_way;) {
		/* One new line a millisecond stays within a node's allowance of refusals. */
		if (now() != last) {
			last = now();
			if (started < count)
				probe(&targets[started++]);
			for (int i = 0; i < started; i++) {
				if (targets[i].deadline && targets[i].deadline < last)
					collect(&targets[i]);
			}
		}

		int ready = epoll_wait(poller, events, 64, 1);

		for (int i = 0; i < ready; i++)
			collect(events[i].data.ptr);
	}
}

int main(int argc, char **argv)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	poller = epoll_create1(0);
	if (argc > 4 && !strcmp(argv[1], "serve"))
		serve(argv[2], argv + 3);
	binds_port = argc == 5 && !strcmp(argv[1], "dial-bound");
	if (argc != 5 || (!binds_port && strcmp(argv[1], "dial")))
		errx(2, "usage: sweep serve NAME ADDRESS PORT... | dial[-bound] PROBES REPEATS MS");
	probes = atoi(argv[2]);
	repeats = atoi(argv[3]);
	timeout = atoi(argv[4]);
	dial();
}
