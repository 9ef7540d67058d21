/* What the benchmark's programs share. Each answers a line of its input with a line of numbers. */
#pragma once

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* No program outlives a run that has hung. */
#define LONGEST_RUN_SECONDS 3600

/* What one call of a bulk transfer sends or receives, as in iperf3. */
#define BLOCK (128 * 1024)

static inline long must(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return result;
}

static inline void begin(void)
{
	alarm(LONGEST_RUN_SECONDS);
	setlinebuf(stdout);
}

/* The clock of Node's process.hrtime. */
static inline double now_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

union endpoint {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

static inline union endpoint endpoint(const char *address, int port)
{
	union endpoint result = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

	if (!inet_pton(AF_INET6, address, &result.ipv6.sin6_addr))
		result.ipv4 = (struct sockaddr_in){.sin_family = AF_INET,
		                                   .sin_port = htons(port),
		                                   .sin_addr = {inet_addr(address)}};
	return result;
}

/* Its calls give up after that long. Closing it resets the connection, so nothing lingers. */
static inline int open_socket(int family, int type, int limit_ms)
{
	struct timeval limit = {limit_ms / 1000, limit_ms % 1000 * 1000};
	struct linger reset = {.l_onoff = 1};
	int fd = must(socket(family, type, 0), "socket");

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	return fd;
}

static inline int dial(int fd, const union endpoint *to)
{
	return connect(fd, &to->any, sizeof(*to));
}

static inline int bind_to(int fd, const char *address, int port)
{
	union endpoint own = endpoint(address, port);

	must(bind(fd, &own.any, sizeof(own)), "bind");
	return fd;
}
