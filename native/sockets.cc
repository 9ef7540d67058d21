#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "addon.h"
#include "call.h"
#include "netlink.h"

namespace fairlead {
namespace {

// Unlike /proc/net/tcp, this does not walk the connections of the whole machine.
Napi::Value listListeners(const Call& call) {
  const uint8_t protocol =
      toChoice(call[0], "protocol", {{"tcp", IPPROTO_TCP}, {"udp", IPPROTO_UDP}});
  const Napi::Array list = Napi::Array::New(call.Env());
  for (const uint8_t family : {AF_INET, AF_INET6}) {
    Request request(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP);
    auto& filter = request.putHeader<inet_diag_req_v2>();
    filter.sdiag_family = family;
    filter.sdiag_protocol = protocol;
    // TCP_CLOSE is also the state of a UDP socket which is not connected.
    filter.idiag_states = 1 << (protocol == IPPROTO_TCP ? TCP_LISTEN : TCP_CLOSE);
    for (const Reply& reply : request.send("list the node's sockets", NETLINK_SOCK_DIAG)) {
      const inet_diag_sockid& id = reply.header<inet_diag_msg>().id;
      char address[INET6_ADDRSTRLEN];
      inet_ntop(family, id.idiag_src, address, sizeof address);
      append(
          list,
          Record(call.Env()).set("addr", &address[0]).set("port", ntohs(id.idiag_sport)).value());
    }
  }
  return list;
}

}  // namespace

void exportSockets(Napi::Object exports) {
  defineMethods(exports, {{"listeners", listListeners}});
}

}  // namespace fairlead
