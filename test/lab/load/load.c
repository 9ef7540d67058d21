/* Traffic that Node is too slow or too polite to make. Each mode is bounded, and prints JSON. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LONGEST_RUN_SECONDS 240
#define ANSWER_HEADER 160

static struct addrinfo *target;

static int must(int result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return result;
}

static int open_socket(int type, int seconds)
{
	struct timeval limit = {.tv_sec = seconds};
	int fd = must(socket(target->ai_family, type, 0), "socket");

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	return fd;
}

static int dial(int fd)
{
	return connect(fd, target->ai_addr, target->ai_addrlen);
}

/* Greets each connection and closes it first, so that TIME_WAIT is on this side. */
static void greet(void)
{
	int fd = open_socket(SOCK_STREAM, 0);

	must(bind(fd, target->ai_addr, target->ai_addrlen), "bind");
	must(listen(fd, 4096), "listen");
	puts("listening");
	fflush(stdout);
	for (;;) {
		int client = accept(fd, NULL, NULL);

		send(client, "!", 1, MSG_NOSIGNAL);
		close(client);
	}
}

static void churn(int count)
{
	int done = 0, failed = 0, error = 0;
	char byte;

	for (; done < count && failed < 5; done++) {
		int fd = open_socket(SOCK_STREAM, 5);

		if (dial(fd) || read(fd, &byte, 1) != 1 || read(fd, &byte, 1) != 0) {
			failed++;
			error = errno;
		}
		close(fd);
	}
	printf("{\"succeeded\":%d,\"errno\":%d}\n", done - failed, error);
}

/* Sends one first packet from each of `count` ports, and waits for no answer. */
static void flood(int type, int count)
{
	for (int i = 0; i < count; i++) {
		struct sockaddr_in6 from = {.sin6_family = target->ai_family,
		                            .sin6_port = htons(2000 + i)};
		int fd = open_socket(type | SOCK_NONBLOCK, 0);

		must(bind(fd, (struct sockaddr *)&from, target->ai_addrlen), "bind");
		dial(fd);
		if (type == SOCK_DGRAM)
			must(send(fd, "?", 1, 0), "send");
		close(fd);
	}
	printf("{\"sent\":%d}\n", count);
}

static atomic_int racing_socket, arrived;

static void pin_to(int nth)
{
	cpu_set_t allowed, one;

	must(sched_getaffinity(getppid(), sizeof(allowed), &allowed), "sched_getaffinity");
	CPU_ZERO(&one);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, &allowed) && nth-- == 0)
			CPU_SET(cpu, &one);
	}
	must(sched_setaffinity(0, sizeof(one), &one), "a race needs two CPUs");
}

static void send_together(int round)
{
	arrived++;
	while (arrived < 2 * (round + 1))
		;
	must(send(racing_socket, "?", 1, 0), "send");
}

static void *rival(void *rounds)
{
	pin_to(1);
	for (int round = 0; round < *(int *)rounds; round++)
		send_together(round);
	return NULL;
}

/* Two CPUs send a socket's first datagram at once. An answer names its backend and client port. */
static void race(int rounds)
{
	int answered = 0, agreed = 0;
	pthread_t thread;

	pthread_create(&thread, NULL, rival, &rounds);
	pin_to(0);
	for (int round = 0; round < rounds; round++) {
		char first[ANSWER_HEADER], second[ANSWER_HEADER];
		int fd = open_socket(SOCK_DGRAM, 2);

		racing_socket = fd;
		must(dial(fd), "connect");
		send_together(round);
		if (recv(fd, first, sizeof(first), 0) > 0 &&
		    recv(fd, second, sizeof(second), 0) > 0) {
			answered++;
			agreed += !memcmp(first, second, sizeof(first));
		}
	}
	printf("{\"answered\":%d,\"agreed\":%d}\n", answered, agreed);
}

/* One segment with these flags and a sequence number of 1. Nothing checks its checksum on the way.
 */
static void segment(int port, int flags)
{
	struct sockaddr_in6 *to = (struct sockaddr_in6 *)target->ai_addr;
	struct tcphdr tcp = {.th_sport = htons(port),
	                     .th_dport = to->sin6_port,
	                     .th_seq = htonl(1),
	                     .th_off = 5,
	                     .th_flags = flags};
	int fd = must(socket(target->ai_family, SOCK_RAW, IPPROTO_TCP), "socket");

	to->sin6_port = 0;
	must(sendto(fd, &tcp, sizeof(tcp), 0, target->ai_addr, target->ai_addrlen), "sendto");
	puts("{}");
}

int main(int argc, char **argv)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
	int count = argc > 4 ? atoi(argv[4]) : 0;

	if (argc < 4 || getaddrinfo(argv[2], argv[3], &hints, &target)) {
		fputs("usage: load MODE ADDRESS PORT [NUMBER...]\n", stderr);
		return 2;
	}
	alarm(LONGEST_RUN_SECONDS);
	if (!strcmp(argv[1], "greet"))
		greet();
	else if (!strcmp(argv[1], "churn"))
		churn(count);
	else if (!strcmp(argv[1], "flood-tcp"))
		flood(SOCK_STREAM, count);
	else if (!strcmp(argv[1], "flood-udp"))
		flood(SOCK_DGRAM, count);
	else if (!strcmp(argv[1], "race"))
		race(count);
	else if (!strcmp(argv[1], "segment") && argc > 5)
		segment(count, atoi(argv[5]));
	else
		return 2;
	return 0;
}
