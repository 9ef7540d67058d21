/* Traffic that Node is too slow or too polite to make. */
#include "socket.h"
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>

#define ANSWER_HEADER 160
#define FIRST_PORT 2000

/* Greets each connection and closes it first, so that TIME_WAIT is on this side. */
static void greet(void)
{
	int fd = listen_at_target();

	for (;;) {
		int client = accept(fd, NULL, NULL);

		send(client, "!", 1, MSG_NOSIGNAL);
		close(client);
	}
}

static int is_greeted(int fd)
{
	char byte;

	return !dial(fd) && read(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 0;
}

static void churn(int count)
{
	int done = 0, failed = 0, error = 0;

	for (; done < count && failed < 5; done++) {
		int fd = open_socket(SOCK_STREAM, 5000);

		if (!is_greeted(fd)) {
			failed++;
			error = errno;
		}
		close(fd);
	}
	printf("{\"succeeded\":%d,\"errno\":%d}\n", done - failed, error);
}

/* Is greeted once from each of `count` ports. A connection that takes longer than the limit fails.
 */
static void visit(int count, int first_port, int limit_ms, const char *source)
{
	int succeeded = 0;

	for (int i = 0; i < count; i++) {
		int fd = open_socket(SOCK_STREAM, limit_ms);

		succeeded += is_greeted(bind_to(fd, resolve(source, "0"), first_port + i));
		close(fd);
	}
	printf("{\"succeeded\":%d}\n", succeeded);
}

/* Sends one first packet from each of `count` ports, and waits for no answer. */
static void flood(int type, int count)
{
	for (int i = 0; i < count; i++) {
		int fd = bind_to(open_socket(type | SOCK_NONBLOCK, 0), NULL, FIRST_PORT + i);

		dial(fd);
		if (type == SOCK_DGRAM)
			must(send(fd, "?", 1, 0), "send");
		close(fd);
	}
	printf("{\"sent\":%d}\n", count);
}

static void burst(int count, int size)
{
	static char datagram[65536];
	int fd = open_socket(SOCK_DGRAM, 2000);

	must(dial(fd), "connect");
	for (int i = 0; i < count; i++)
		must(send(fd, datagram, size, 0), "send");
	puts("{}");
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

/* Two CPUs send a socket's first datagram at once. An answer begins with its backend's name. */
static void race(int rounds)
{
	int answered = 0, agreed = 0;
	pthread_t thread;

	pthread_create(&thread, NULL, rival, &rounds);
	pin_to(0);
	for (int round = 0; round < rounds; round++) {
		char first[ANSWER_HEADER], second[ANSWER_HEADER];
		int fd = open_socket(SOCK_DGRAM, 2000);

		racing_socket = fd;
		must(dial(fd), "connect");
		send_together(round);
		if (recv(fd, first, sizeof(first), 0) > 0 &&
		    recv(fd, second, sizeof(second), 0) > 0) {
			answered++;
			const char *end = memchr(first, ',', sizeof(first));

			agreed += end && !memcmp(first, second, end - first);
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
	int count = argc > 4 ? atoi(argv[4]) : 0;

	begin(argc, argv);
	if (!strcmp(argv[1], "greet"))
		greet();
	else if (!strcmp(argv[1], "churn"))
		churn(count);
	else if (!strcmp(argv[1], "flood-tcp"))
		flood(SOCK_STREAM, count);
	else if (!strcmp(argv[1], "flood-udp"))
		flood(SOCK_DGRAM, count);
	else if (!strcmp(argv[1], "visit") && argc > 7)
		visit(count, atoi(argv[5]), atoi(argv[6]), argv[7]);
	else if (!strcmp(argv[1], "burst") && argc > 5)
		burst(count, atoi(argv[5]));
	else if (!strcmp(argv[1], "race"))
		race(count);
	else if (!strcmp(argv[1], "segment") && argc > 5)
		segment(count, atoi(argv[5]));
	else
		return 2;
	return 0;
}
