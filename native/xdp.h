#pragma once

#include "netlink.h"

namespace fairlead {

// Gets an event when a device's XDP features change, as a veth's do with its peer's GRO. No link
// event tells of that. Null before Linux 6.3.
RouteSocket openXdpEvents();

// The index of the device that such an event is about.
uint32_t deviceOfXdpEvent(const nlmsghdr* event);

}  // namespace fairlead
