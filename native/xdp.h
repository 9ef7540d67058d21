#pragma once

#include "netlink.h"

namespace fairlead {

// Gets an event when a device's XDP features change, as a veth's do with its peer's GRO. No link
// event tells of that. Null before Linux 6.3.
RouteSocket openXdpEvents();

}  // namespace fairlead
