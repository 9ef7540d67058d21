/*
 * Sends what Node's sockets cannot.
 *
 *   send raw ADDRESS
 *       Each line of input is an IP packet in hex.
 *   send tcp|udp ADDRESS PORT SIZE WANTED [LEVEL:OPTION:VALUE...]
 *       Sends SIZE bytes with those socket options, and prints how many of WANTED came back.
 */
#include <err.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

static unsigned char bytes[1 << 17];

static struct addrinfo *resolve(const char *address, const char *port)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST}, *found;

	if (getaddrinfo(address, port, &hints, &found))
		errx(1, "%s is not an IP address", address);
	return found;
}

static void send_raw(const struct addrinfo *to)
{
	int fd = socket(to->ai_family, SOCK_RAW, IPPROTO_RAW);
	char *line = NULL;
	size_t room = 0;

	for (ssize_t read; (read = getline(&line, &room, stdin)) > 0;) {
		size_t length = read / 2;

		if (length > sizeof(bytes))
			errx(1, "a packet is too long");
		for (size_t i = 0; i < length; i++)
			bytes[i] = strtol((char[]){line[2 * i], line[2 * i + 1], 0}, NULL, 16);
		if (sendto(fd, bytes, length, 0, to->ai_addr, to->ai_addrlen) < 0)
			err(1, "sendto");
	}
}

static void ask(int type, const struct addrinfo *to, size_t size, size_t wanted, char **options)
{
	int fd = socket(to->ai_family, type, 0);
	struct timeval patience = {.tv_sec = 3};
	size_t got = 0;

	if (size > sizeof(bytes))
		errx(1, "SIZE is too large");
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	for (int level, name, value; *options; options++) {
		if (sscanf(*options, "%d:%d:%d", &level, &name, &value) != 3 ||
		    setsockopt(fd, level, name, &value, sizeof(value)))
			err(1, "option %s", *options);
	}
	memset(bytes, 'x', size);
	if (connect(fd, to->ai_addr, to->ai_addrlen) || send(fd, bytes, size, 0) < 0)
		err(1, "send");
	for (ssize_t more; got < wanted && (more = recv(fd, bytes, sizeof(bytes), 0)) > 0;)
		got += more;
	printf("%zu\n", got);
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "raw"))
		send_raw(resolve(argv[2], NULL));
	else if (argc >= 6)
		ask(strcmp(argv[1], "tcp") ? SOCK_DGRAM : SOCK_STREAM, resolve(argv[2], argv[3]),
		    atoi(argv[4]), atoi(argv[5]), argv + 6);
	else
		errx(2, "see the top of send.c for its usage");
	return 0;
}
