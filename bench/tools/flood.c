/*
 * Runs on the router, with the arguments that the enum names. For each line of input it has the
 * outside host send that many blanks, and prints how many frames reached the sink, and in how many
 * ms. A veth hands packets on before send() returns, so all the work is done on this CPU.
 */
#include "tool.h"
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <sched.h>
#include "flood.h"

#define BATCH 64

enum {
	OBJECT = 1,
	OUTSIDE_NETNS,
	ROUTER,
	DEVICE,
	SINK_DEVICE,
	MAC,
	SOURCE,
	FIRST_PORT,
	ADDRESS,
	PORT,
	BACKEND,
	CHURN
};

static __u16 checksum(const void *bytes, size_t length, __u32 sum)
{
	for (__u16 word; length; length -= 2, sum += word)
		memcpy(&word, (const char *)bytes + length - 2, 2);
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

static struct frame frame_of(char **argv, int flow)
{
	const size_t l3 = offsetof(struct frame, ip), l4 = offsetof(struct frame, udp);
	struct frame frame = {
	        .eth = {.h_source = {2}, .h_proto = htons(ETH_P_IP)},
	        .ip = {.version = 4, .ihl = 5, .ttl = 64, .protocol = IPPROTO_UDP},
	        .udp = {htons(atoi(argv[FIRST_PORT]) + flow), htons(atoi(argv[PORT])),
	                htons(sizeof(frame) - l4), 0},
	        .mark = MARK,
	};
	const char *bytes = (const char *)&frame;

	memcpy(frame.eth.h_dest, ether_aton(argv[MAC]), ETH_ALEN);
	frame.ip.tot_len = htons(sizeof(frame) - l3);
	frame.ip.saddr = inet_addr(argv[SOURCE]);
	frame.ip.daddr = inet_addr(argv[ADDRESS]);
	frame.ip.check = checksum(bytes + l3, l4 - l3, 0);
	/* The two addresses come just before the UDP header. */
	frame.udp.check = checksum(bytes + l4 - 8, sizeof(frame) - l4 + 8,
	                           htons(IPPROTO_UDP) + frame.udp.len);
	return frame;
}

static void attach(struct bpf_object *object, const char *program, const char *device)
{
	int fd = bpf_program__fd(bpf_object__find_program_by_name(object, program));

	must(bpf_link_create(fd, if_nametoindex(device), BPF_XDP, NULL), device);
}

int main(int argc, char **argv)
{
	if (argc != CHURN + 1)
		return 2;
	begin();

	struct bpf_object *object = bpf_object__open(argv[OBJECT]);

	must(object ? bpf_object__load(object) : -1, "load");

	int frames = bpf_object__find_map_fd_by_name(object, "frames");
	int runs = bpf_object__find_map_fd_by_name(object, "runs");
	const struct run fresh = {0, inet_addr(argv[BACKEND]), if_nametoindex(argv[DEVICE]),
	                          atoi(argv[CHURN]), 0};

	for (int flow = 0; flow < FLOWS; flow++) {
		struct frame frame = frame_of(argv, flow);

		must(bpf_map_update_elem(frames, &flow, &frame, BPF_ANY), "frames");
	}
	attach(object, "make", "wan");
	attach(object, "sink", argv[SINK_DEVICE]);
	must(setns(open(argv[OUTSIDE_NETNS], O_RDONLY), CLONE_NEWNET), "setns");

	/* Each send is cut into as many packets as a driver takes in one poll. */
	static const char blanks[BATCH][sizeof(struct frame) - offsetof(struct frame, mark)];
	union endpoint router = endpoint(argv[ROUTER], BLANK_PORT);
	int fd = open_socket(AF_INET, SOCK_DGRAM, 2000), size = sizeof(*blanks);

	must(setsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &size, sizeof(size)), "UDP_SEGMENT");
	must(dial(fd, &router), "connect");
	puts("0");
	for (int count, only = 0; scanf("%d", &count) == 1;) {
		struct run run;

		must(bpf_map_update_elem(runs, &only, &fresh, BPF_ANY), "runs");

		double start = now_ms();

		for (int sent = 0; sent < count; sent += BATCH)
			must(send(fd, blanks, sizeof(blanks), 0), "send");
		must(bpf_map_lookup_elem(runs, &only, &run), "runs");
		printf("%llu %f\n", run.arrived, now_ms() - start);
	}
}
