/*
 * Loops of nothing but system calls. Each line of input is "JOB NUMBER PORT ADDRESS...".
 *
 *   connect MS   connections that are greeted and reset, for that long: prints µs for each
 *   tcp MS       round trips of 64 bytes, for that long: prints µs for each
 *   udp MS       the same
 *   lookup MS    one UDP round trip for each new socket, as a resolver does: prints µs for each
 *   bulk MS      one stream, for that long and until it has been read: prints Gbit/s
 *   flows COUNT  one UDP round trip from each of that many ports: prints the first port
 *   a PAUSE      dials until a server greets with "a", or "b", with at least PAUSE µs in between:
 *                prints the time
 *   http MS      asks /healthz every MS from when it first answers until it says 200: prints the
 *                longest wait in ms
 */
#include "tool.h"
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/socket.h>

#define MAX_TARGETS 32
#define FIRST_FLOW_PORT 20000
#define PATIENCE_MS 120000

static union endpoint targets[MAX_TARGETS];
static int target_count;

static void round_trip(int fd)
{
	char message[64] = {};

	must(send(fd, message, sizeof(message), 0), "send");
	if (must(recv(fd, message, sizeof(message), 0), "recv") != sizeof(message))
		exit(1);
}

static int connect_to(int type, long target)
{
	const union endpoint *to = &targets[target % target_count];
	int fd = open_socket(to->any.sa_family, type, 2000);

	must(dial(fd, to), "connect");
	return fd;
}

static double exchanges(int type, int duration)
{
	double start = now_ms();
	long count = 0;

	for (char letter; now_ms() < start + duration; count++) {
		int fd = connect_to(type, count);

		if (type == SOCK_STREAM)
			must(recv(fd, &letter, 1, 0), "recv");
		else
			round_trip(fd);
		close(fd);
	}
	return (now_ms() - start) * 1e3 / count;
}

static double round_trips(int type, int duration)
{
	int fd = connect_to(type, random());
	long count = 0;

	round_trip(fd);

	double start = now_ms();

	for (; count % 64 || now_ms() < start + duration; count++)
		round_trip(fd);
	close(fd);
	return (now_ms() - start) * 1e3 / count;
}

static double bulk(int duration)
{
	static char block[BLOCK];
	int fd = connect_to(SOCK_STREAM, random());
	double start = now_ms(), bytes = 0;

	while (now_ms() < start + duration)
		bytes += must(send(fd, block, sizeof(block), 0), "send");
	must(shutdown(fd, SHUT_WR), "shutdown");
	/* The server resets the connection once it has read all. */
	if (recv(fd, block, 1, 0) < 0 && errno != ECONNRESET)
		must(-1, "recv");
	close(fd);
	return bytes * 8 / (now_ms() - start) / 1e6;
}

static double flows(int count)
{
	for (int i = 0; i < count; i++) {
		int fd = bind_to(open_socket(AF_INET, SOCK_DGRAM, 2000), "0.0.0.0",
		                 FIRST_FLOW_PORT + i);

		must(dial(fd, targets), "connect");
		round_trip(fd);
		close(fd);
	}
	return FIRST_FLOW_PORT;
}

static double await_greeting(char wanted, int pause_us)
{
	for (double start = now_ms(); now_ms() < start + PATIENCE_MS;) {
		struct pollfd greeting = {open_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0),
		                          POLLIN, 0};
		char letter = 0;

		dial(greeting.fd, targets);
		if (poll(&greeting, 1, 2) > 0)
			recv(greeting.fd, &letter, 1, 0);
		close(greeting.fd);
		if (letter == wanted)
			return now_ms();

		/* 1% of the wait so far, or the dialling would take a slow proxy's CPU. */
		double share_us = (now_ms() - start) * 10;

		usleep(share_us > pause_us ? share_us : pause_us);
	}
	fprintf(stderr, "no greeting from %c\n", wanted);
	exit(1);
}

static double await_health(int pause_ms)
{
	static const char request[] = "GET /healthz HTTP/1.0\r\n\r\n";
	double longest = 0;

	for (double deadline = now_ms() + PATIENCE_MS; now_ms() < deadline;
	     usleep(pause_ms * 1000)) {
		int fd = open_socket(AF_INET, SOCK_STREAM, PATIENCE_MS);
		double start = now_ms();
		char answer[16] = {};

		if (dial(fd, targets) == 0) {
			must(send(fd, request, sizeof(request) - 1, 0), "send");
			must(recv(fd, answer, sizeof(answer) - 1, 0), "recv");
			if (now_ms() - start > longest)
				longest = now_ms() - start;
		}
		close(fd);
		if (strstr(answer, " 200"))
			return longest;
	}
	fputs("never healthy\n", stderr);
	exit(1);
}

static double run(const char *job, int number)
{
	if (!strcmp(job, "connect") || !strcmp(job, "lookup"))
		return exchanges(*job == 'c' ? SOCK_STREAM : SOCK_DGRAM, number);
	if (!strcmp(job, "bulk"))
		return bulk(number);
	if (!strcmp(job, "tcp") || !strcmp(job, "udp"))
		return round_trips(*job == 't' ? SOCK_STREAM : SOCK_DGRAM, number);
	if (!strcmp(job, "flows"))
		return flows(number);
	return strcmp(job, "http") ? await_greeting(*job, number) : await_health(number);
}

int main(void)
{
	char line[1024];

	begin();
	puts("0");
	while (fgets(line, sizeof(line), stdin)) {
		char *job = strtok(line, " "), *address;
		int number = atoi(strtok(NULL, " ")), port = atoi(strtok(NULL, " "));

		for (target_count = 0;
		     target_count < MAX_TARGETS && (address = strtok(NULL, " \n"));)
			targets[target_count++] = endpoint(address, port);
		printf("%f\n", run(job, number));
	}
}
