#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>

#include "addon.h"
#include "netlink.h"
#include "pinnable.h"

namespace fairlead {
namespace {

struct FilterPlace {
  uint32_t priority;
  uint32_t handle;
};

// Neither may be 0, which the kernel reads as "any": a delete would take other people's filters.
FilterPlace toPlace(Napi::Value value) {
  const Fields at(value, "at");
  return {toInteger(at["priority"], "priority", 1, UINT16_MAX),
          toInteger(at["handle"], "handle", 1, UINT32_MAX)};
}

uint32_t toFilterParent(Napi::Value hook) {
  return TC_H_MAKE(
      TC_H_CLSACT,
      toChoice(hook, "hook", {{"ingress", TC_H_MIN_INGRESS}, {"egress", TC_H_MIN_EGRESS}}));
}

tcmsg& putTcHeader(Request& request, int index, uint32_t parent) {
  tcmsg& header = request.putHeader<tcmsg>();
  header.tcm_ifindex = index;
  header.tcm_parent = parent;
  return header;
}

void putFilter(Request& request, int index, uint32_t parent, FilterPlace at) {
  tcmsg& header = putTcHeader(request, index, parent);
  header.tcm_handle = at.handle;
  header.tcm_info = TC_H_MAKE(at.priority << 16, htons(ETH_P_ALL));
  mnl_attr_put_strz(request.message(), TCA_KIND, "bpf");
}

std::string onDevice(const char* action, int index) {
  return action + (" on device " + std::to_string(index));
}

std::optional<Reply> findIngressQdisc(int index) {
  // Older kernels answer with a notification, which reaches the asker only with NLM_F_ECHO.
  Request request(RTM_GETQDISC, NLM_F_ECHO);
  request.message()->nlmsg_seq = kQuerySequence;
  putTcHeader(request, index, TC_H_INGRESS);
  try {
    for (const Reply& reply : request.send(onDevice("find the ingress qdisc", index))) {
      // "noop" is what a deleted qdisc leaves behind.
      if (reply.attributes<tcmsg>().text(TCA_KIND).value_or("noop") != "noop")
        return reply;
    }
  } catch (const Failure& failure) {
    if (failure.code != "ENOENT")
      throw;
  }
  return std::nullopt;
}

Napi::Value ingressQdisc(const Call& call) {
  const auto qdisc = findIngressQdisc(toDeviceIndex(call[0]));
  if (!qdisc)
    return {};
  return Napi::String::New(call.Env(), *qdisc->attributes<tcmsg>().text(TCA_KIND));
}

Napi::Value hasSharedBlock(const Call& call) {
  const int index = toDeviceIndex(call[0]);
  const uint16_t block =
      toChoice(call[1], "hook", {{"ingress", TCA_INGRESS_BLOCK}, {"egress", TCA_EGRESS_BLOCK}});
  const auto qdisc = findIngressQdisc(index);
  return Napi::Boolean::New(call.Env(), qdisc && qdisc->attributes<tcmsg>().find(block));
}

Napi::Value addClsact(const Call& call) {
  const int index = toDeviceIndex(call[0]);
  Request request(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL);
  putTcHeader(request, index, TC_H_CLSACT).tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0);
  mnl_attr_put_strz(request.message(), TCA_KIND, "clsact");
  request.send(onDevice("add a clsact qdisc", index));
  return {};
}

// The kind is part of the request, so the kernel refuses to delete an "ingress" qdisc.
Napi::Value deleteClsact(const Call& call) {
  const int index = toDeviceIndex(call[0]);
  Request request(RTM_DELQDISC, 0);
  putTcHeader(request, index, TC_H_CLSACT).tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0);
  mnl_attr_put_strz(request.message(), TCA_KIND, "clsact");
  request.send(onDevice("delete the clsact qdisc", index));
  return {};
}

Napi::Value describeFilter(Napi::Env env, const Reply& reply) {
  const auto& header = reply.header<tcmsg>();
  const Attributes attributes = reply.attributes<tcmsg>();
  const std::string kind = attributes.text(TCA_KIND).value_or("");
  Record filter(env);
  filter.set("priority", header.tcm_info >> 16).set("handle", header.tcm_handle).set("kind", kind);
  if (kind == "bpf") {
    const Attributes options = attributes.nested(TCA_OPTIONS);
    if (const auto name = options.text(TCA_BPF_NAME))
      filter.set("name", *name);
    if (const auto id = options.number(TCA_BPF_ID))
      filter.set("programId", *id);
  }
  return filter.value();
}

Napi::Value listFilters(const Call& call) {
  const int index = toDeviceIndex(call[0]);
  Request request(RTM_GETTFILTER, NLM_F_DUMP);
  putTcHeader(request, index, toFilterParent(call[1]));

  const Napi::Array list = Napi::Array::New(call.Env());
  for (const Reply& reply : request.send(onDevice("list the filters", index)))
    // Each priority starts with a heading, which has no handle.
    if (reply.header<tcmsg>().tcm_handle != 0)
      append(list, describeFilter(call.Env(), reply));
  return list;
}

Napi::Value setFilter(const Call& call) {
  const FilterPlace at = toPlace(call[3]);  // First, since a getter could close the program.
  const Program& program = unwrap<Program>(call[0], "program");
  const int index = toDeviceIndex(call[1]);

  Request request(RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE);
  putFilter(request, index, toFilterParent(call[2]), at);
  nlmsghdr* message = request.message();
  nlattr* options = mnl_attr_nest_start(message, TCA_OPTIONS);
  mnl_attr_put_u32(message, TCA_BPF_FD, program.fd.get());
  mnl_attr_put_strz(message, TCA_BPF_NAME, queryInfo<bpf_prog_info>(program.fd).name);
  mnl_attr_put_u32(message, TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
  mnl_attr_nest_end(message, options);
  request.send(onDevice("set a filter", index));
  return {};
}

Napi::Value deleteFilter(const Call& call) {
  const int index = toDeviceIndex(call[0]);
  const uint32_t parent = toFilterParent(call[1]);
  Request request(RTM_DELTFILTER, 0);
  putFilter(request, index, parent, toPlace(call[2]));
  request.send(onDevice("delete a filter", index));
  return {};
}

}  // namespace

void exportTc(Napi::Object exports) {
  defineMethods(exports, {{"ingressQdisc", ingressQdisc},
                          {"hasSharedBlock", hasSharedBlock},
                          {"addClsact", addClsact},
                          {"deleteClsact", deleteClsact},
                          {"filters", listFilters},
                          {"setFilter", setFilter},
                          {"deleteFilter", deleteFilter}});
}

}  // namespace fairlead
