/* Stands for another product's program on the sock_ops hook. */
#include "lib/base.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

SEC("sockops")
int other(void)
{
	return 1;
}
