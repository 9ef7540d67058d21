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

static inline struct sockaddr_in endpoint(const char *address, int port)
{
	return (struct sockaddr_in){
	        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(address)}};
}

/* Its calls give up after that long. Closing it resets the connection, so nothing lingers. */
static inline int open_socket(int type, int limit_ms)
{
	struct timeval limit = {limit_ms / 1000, limit_ms % 1000 * 1000};
	struct linger reset = {.l_onoff = 1};
	int fd = must(socket(AF_INET, type, 0), "socket");

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	return fd;
}

static inline int dial(int fd, const struct sockaddr_in *to)
{
	return connect(fd, (const struct sockaddr *)to, sizeof(*to));
}

static inline int bind_to(int fd, int port)
{
	struct sockaddr_in any = endpoint("0.0.0.0", port);

	must(bind(fd, (struct sockaddr *)&any, sizeof(any)), "bind");
	return fd;
}
