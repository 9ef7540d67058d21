#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "addon.h"
#include "pinnable.h"

// A BPF ring buffer with any number of readers. The kernel knows one consumer position, and never
// overwrites a record at or after it. libbpf's reader moves that position as it reads, so a second
// reader would miss those records. Here each reader has a cursor of its own, and the consumer
// position follows half a ring behind the fastest. So a reader that stops holds up no other.
namespace fairlead {
namespace {

// Bounds one read, however fast the kernel writes.
constexpr size_t kMaxSteps = 16384;
constexpr uint32_t kFlags = BPF_RINGBUF_BUSY_BIT | BPF_RINGBUF_DISCARD_BIT;

using Position = unsigned long;

class Mapping {
 public:
  Mapping(const Map& map, size_t offset, size_t size, int protection)
      : size_(size), start_(mmap(nullptr, size, protection, MAP_SHARED, map.fd.get(), offset)) {
    check(start_ == MAP_FAILED ? -1 : 0, "map the ring buffer", map.name);
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() { munmap(start_, size_); }

  template <typename T>
  T* at(size_t offset) const {
    return reinterpret_cast<T*>(static_cast<char*>(start_) + offset);
  }

 private:
  const size_t size_;
  void* const start_;
};

struct Ring : Resource {
  static constexpr const char* kName = "BpfRing";

  // The data is mapped twice in a row, so that a record which wraps round is in one piece.
  Ring(const Map& map, Fd sharedLock)
      : lock(std::move(sharedLock)),
        size(map.info.max_entries),
        consumerPage(map, 0, page, PROT_READ | PROT_WRITE),
        producerPages(map, page, page + 2 * size, PROT_READ),
        cursor(produced()) {}

  Position consumed() const {
    return __atomic_load_n(consumerPage.at<Position>(0), __ATOMIC_ACQUIRE);
  }
  Position produced() const {
    return __atomic_load_n(producerPages.at<Position>(0), __ATOMIC_ACQUIRE);
  }
  const char* record(Position at) const { return producerPages.at<char>(page + at % size); }
  uint32_t header(Position at) const {
    return __atomic_load_n(reinterpret_cast<const uint32_t*>(record(at)), __ATOMIC_ACQUIRE);
  }

  // Whether the kernel may have overwritten what was just read at the cursor.
  bool overtaken() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return consumed() > cursor;
  }

  const Fd lock;
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t size;
  const Mapping consumerPage;
  const Mapping producerPages;
  Position cursor;
};

Position spaceOf(uint32_t header) {
  return ((header & ~kFlags) + BPF_RINGBUF_HDR_SZ + 7) / 8 * 8;
}

// Gives the kernel back the records that are more than half a ring behind this reader.
void release(Ring& ring) {
  for (Position at = ring.consumed(); at + ring.size / 2 < ring.cursor; at = ring.consumed()) {
    const uint32_t header = ring.header(at);
    if (header & BPF_RINGBUF_BUSY_BIT)
      return;
    // This fails if another reader has released the record, and so whenever the header may be
    // stale.
    __sync_bool_compare_and_swap(ring.consumerPage.at<Position>(0), at, at + spaceOf(header));
  }
}

Napi::Value ringRead(const Call& call) {
  Ring& ring = self<Ring>(call);
  const Napi::Array records = Napi::Array::New(call.Env());
  double missedBytes = 0;
  for (size_t step = 0; step < kMaxSteps && ring.cursor < ring.produced(); step++) {
    const uint32_t header = ring.header(ring.cursor);
    std::string data;
    if (!ring.overtaken() && !(header & kFlags))
      data.assign(ring.record(ring.cursor) + BPF_RINGBUF_HDR_SZ, header);
    if (ring.overtaken()) {
      const Position oldest = ring.consumed();
      missedBytes += oldest - ring.cursor;
      ring.cursor = oldest;
      continue;
    }
    if (header & BPF_RINGBUF_BUSY_BIT)
      break;
    if (!(header & BPF_RINGBUF_DISCARD_BIT))
      append(records, Napi::Buffer<char>::Copy(call.Env(), data.data(), data.size()));
    ring.cursor += spaceOf(header);
  }
  release(ring);
  return Record(call.Env()).set("records", records).set("missedBytes", missedBytes).value();
}

Napi::Value openRing(const Call& call) {
  const std::string folder = toText(call[1], "folder");
  const Map& map = unwrap<Map>(call[0], "map");
  if (map.info.type != BPF_MAP_TYPE_RINGBUF) {
    errno = EINVAL;
    check(-1, "read as a ring buffer the map", map.name);
  }
  Fd lock(check(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open", folder));
  check(TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_SH)), "lock", folder);
  auto ring = std::make_unique<Ring>(map, std::move(lock));
  // A reader that was killed may have left the ring full.
  release(*ring);
  return wrap(call.Env(), std::move(ring));
}

}  // namespace

void exportRing(Napi::Object exports) {
  defineClass(exports.Env(), Ring::kName, {{"read", ringRead}});
  defineMethods(exports, {{"openRing", openRing}});
}

}  // namespace fairlead
