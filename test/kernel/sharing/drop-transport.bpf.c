/* Someone else's tc program. It drops TCP and UDP, which shows that it ran. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

SEC("tc")
int drop_transport(struct __sk_buff *skb)
{
	__u32 offset = ETH_HLEN + (skb->protocol == bpf_htons(ETH_P_IP) ? 9 : 6);
	__u8 protocol = 0;

	bpf_skb_load_bytes(skb, offset, &protocol, 1);
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP ? TC_ACT_SHOT : TC_ACT_OK;
}
