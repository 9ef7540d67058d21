#include <vector>

#include "addon.h"
#include "pinnable.h"

namespace fairlead {
namespace {

// Bounds one read, however fast the kernel writes.
constexpr size_t kMaxRecords = 16384;

struct Ring : Resource {
  static constexpr const char* kName = "BpfRing";

  static int take(void* ring, void* data, size_t size) {
    auto& records = static_cast<Ring*>(ring)->records;
    records.emplace_back(static_cast<const char*>(data), size);
    return records.size() < kMaxRecords ? 0 : -EAGAIN;
  }

  std::unique_ptr<ring_buffer, decltype(&ring_buffer__free)> buffer{nullptr, ring_buffer__free};
  std::vector<std::string> records;
};

Napi::Value ringRead(const Call& call) {
  Ring& ring = self<Ring>(call);
  ring_buffer__consume(ring.buffer.get());
  const std::vector<std::string> records = std::move(ring.records);
  ring.records.clear();
  const Napi::Array list = Napi::Array::New(call.Env());
  for (const std::string& record : records)
    append(list, Napi::Buffer<char>::Copy(call.Env(), record.data(), record.size()));
  return list;
}

Napi::Value openRing(const Call& call) {
  const Map& map = unwrap<Map>(call[0], "map");
  auto ring = std::make_unique<Ring>();
  LibbpfLog log;
  ring->buffer.reset(ring_buffer__new(map.fd.get(), Ring::take, ring.get(), nullptr));
  const int number = errno;
  if (!ring->buffer)
    throw log.failure(number, "open the ring buffer " + map.name);
  return wrap(call.Env(), std::move(ring));
}

}  // namespace

void exportRing(Napi::Object exports) {
  defineClass(exports.Env(), Ring::kName, {{"read", ringRead}});
  defineMethods(exports, {{"openRing", openRing}});
}

}  // namespace fairlead
