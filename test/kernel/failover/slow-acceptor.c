/* Usage: slow-acceptor PORT BACKLOG MILLISECONDS. Takes one connection after each pause, and closes
 * it. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;

	struct sockaddr_in at = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[1]))};
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (bind(listener, (struct sockaddr *)&at, sizeof(at)) || listen(listener, atoi(argv[2]))) {
		perror("listen");
		return 1;
	}
	puts("listening");
	fflush(stdout);
	alarm(600);
	for (;;) {
		usleep(1000 * atoi(argv[3]));
		close(accept(listener, NULL, NULL));
	}
}
