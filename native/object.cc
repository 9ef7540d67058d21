#include <fcntl.h>

#include <vector>

#include "addon.h"
#include "btf.h"
#include "pinnable.h"

namespace fairlead {
namespace {

// Noted at open, because reuse overwrites a map's name and type ids with those of the existing
// map, whose ids point into another object's BTF.
struct DeclaredMap {
  bpf_map* map;
  std::string name;
  uint32_t keyType;
  uint32_t valueType;
};

struct ElfObject : Resource {
  static constexpr const char* kName = "BpfObject";
  enum class State { Opened, Loading, Loaded, Failed };

  std::string path;
  // Shared with a call that builds a result, in case JavaScript closes the object meanwhile.
  std::shared_ptr<bpf_object> elf;
  std::vector<DeclaredMap> maps;
  // Shared with a load in the background, which changes it on the JavaScript thread.
  std::shared_ptr<State> state = std::make_shared<State>(State::Opened);

  bpf_map* findMap(const std::string& name) const {
    for (const DeclaredMap& declared : maps)
      if (declared.name == name)
        return declared.map;
    throw Failure{"ENOENT", path + " has no map " + name};
  }

  bpf_program* findProgram(const std::string& name) const {
    if (bpf_program* program = bpf_object__find_program_by_name(elf.get(), name.c_str()))
      return program;
    throw Failure{"ENOENT", path + " has no program " + name};
  }

  void requireUnloaded() const {
    if (*state != State::Opened)
      throw Failure{"EBUSY", "load() was already called on " + path};
  }

  void requireIdle() const {
    if (*state == State::Loading)
      throw Failure{"EBUSY", path + " is being loaded"};
  }

  void requireLoaded() const {
    if (*state != State::Loaded)
      throw Failure{"EINVAL", path + " is not loaded"};
  }
};

Fd duplicate(int fd, const std::string& name) {
  return Fd(check(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "take a handle to", name));
}

bpf_map_info declaredShape(const bpf_map* map) {
  bpf_map_info shape{};
  shape.type = bpf_map__type(map);
  shape.key_size = bpf_map__key_size(map);
  shape.value_size = bpf_map__value_size(map);
  shape.max_entries = bpf_map__max_entries(map);
  shape.map_flags = bpf_map__map_flags(map);
  return shape;
}

Napi::Value objectMaps(const Call& call) {
  const ElfObject object = self<ElfObject>(call);
  object.requireIdle();
  const Napi::Env env = call.Env();
  const btf* types = bpf_object__btf(object.elf.get());
  const Napi::Array list = Napi::Array::New(env);
  for (const DeclaredMap& declared : object.maps) {
    Record shape = describeMap(env, declared.name.c_str(), declaredShape(declared.map));
    if (types && declared.keyType)
      shape.set("key", describeType(env, types, declared.keyType));
    if (types && declared.valueType)
      shape.set("value", describeType(env, types, declared.valueType));
    append(list, shape.value());
  }
  return list;
}

Napi::Value objectStruct(const Call& call) {
  const std::string name = toText(call[0], "name");
  const ElfObject object = self<ElfObject>(call);
  object.requireIdle();
  const btf* types = bpf_object__btf(object.elf.get());
  const int id = types ? btf__find_by_name_kind(types, name.c_str(), BTF_KIND_STRUCT) : -1;
  if (id < 0)
    throw Failure{"ENOENT", object.path + " has no struct " + name};
  return describeType(call.Env(), types, id);
}

Napi::Value objectPrograms(const Call& call) {
  self<ElfObject>(call).requireIdle();
  const std::shared_ptr<bpf_object> elf = self<ElfObject>(call).elf;
  const Napi::Array list = Napi::Array::New(call.Env());
  bpf_program* program = nullptr;
  while ((program = bpf_object__next_program(elf.get(), program)))
    append(list, Napi::String::New(call.Env(), bpf_program__name(program)));
  return list;
}

Napi::Value objectResize(const Call& call) {
  const ElfObject& object = self<ElfObject>(call);
  const std::string name = toText(call[0], "map");
  const uint32_t maxEntries = toInteger(call[1], "maxEntries", 1, UINT32_MAX);
  object.requireUnloaded();
  bpf_map* map = object.findMap(name);
  // libbpf keeps global data in memory that it would later unmap by the new size.
  if (bpf_map__is_internal(map))
    throw Failure{"EINVAL", "cannot resize map " + name + ": it holds global data"};
  check(bpf_map__set_max_entries(map, maxEntries), "resize map", name);
  return {};
}

Napi::Value objectSkip(const Call& call) {
  const ElfObject& object = self<ElfObject>(call);
  const std::string name = toText(call[0], "program");
  object.requireUnloaded();
  check(bpf_program__set_autoload(object.findProgram(name), false), "skip program", name);
  return {};
}

Napi::Value objectReuse(const Call& call) {
  const ElfObject& object = self<ElfObject>(call);
  const std::string name = toText(call[0], "map");
  const Map& existing = unwrap<Map>(call[1], "existing");
  object.requireUnloaded();
  bpf_map* map = object.findMap(name);

  // libbpf takes on the existing map's shape without comparing.
  const bpf_map_info want = declaredShape(map);
  const bpf_map_info& have = existing.info;
  if (want.type != have.type || want.key_size != have.key_size ||
      want.value_size != have.value_size ||
      (bpf_map__is_internal(map) && want.max_entries != have.max_entries))
    throw Failure{"EINVAL", "cannot reuse map " + name + ": the existing one has another shape"};
  check(bpf_map__reuse_fd(map, existing.fd.get()), "reuse map", name);
  return {};
}

std::optional<Failure> loadElf(const ElfObject& object) {
  LibbpfLog log;
  const int result = bpf_object__load(object.elf.get());
  if (result < 0)
    return log.failure(-result, "load " + object.path);
  return std::nullopt;
}

Napi::Value objectLoad(const Call& call) {
  const ElfObject& object = self<ElfObject>(call);
  object.requireUnloaded();
  const std::optional<Failure> failure = loadElf(object);
  *object.state = failure ? ElfObject::State::Failed : ElfObject::State::Loaded;
  if (failure)
    throw *failure;
  return {};
}

// Has a copy of the object, which JavaScript may close meanwhile. Deletes itself when it is done.
struct BackgroundLoad : Napi::AsyncWorker {
  BackgroundLoad(Napi::Env env, const ElfObject& object)
      : Napi::AsyncWorker(env), object(object), outcome(env) {}

  void Execute() override { failure = loadElf(object); }

  void OnOK() override {
    *object.state = failure ? ElfObject::State::Failed : ElfObject::State::Loaded;
    if (failure)
      outcome.Reject(failure->toError(Env()).Value());
    else
      outcome.Resolve(Env().Undefined());
  }

  void OnError(const Napi::Error& error) override {
    *object.state = ElfObject::State::Failed;
    outcome.Reject(error.Value());
  }

  const ElfObject object;
  const Napi::Promise::Deferred outcome;
  std::optional<Failure> failure;
};

Napi::Value objectLoadInBackground(const Call& call) {
  const ElfObject object = self<ElfObject>(call);
  object.requireUnloaded();
  *object.state = ElfObject::State::Loading;
  auto* load = new BackgroundLoad(call.Env(), object);
  load->Queue();
  return load->outcome.Promise();
}

Napi::Value objectMap(const Call& call) {
  const ElfObject& object = self<ElfObject>(call);
  const std::string name = toText(call[0], "name");
  object.requireLoaded();
  auto map = std::make_unique<Map>(duplicate(bpf_map__fd(object.findMap(name)), name));
  const int btf = bpf_object__btf_fd(object.elf.get());
  for (const DeclaredMap& declared : object.maps)
    if (declared.name == name && btf >= 0)
      map->types.reset(new Map::Types{duplicate(btf, name), declared.keyType, declared.valueType});
  return wrap(call.Env(), std::move(map));
}

Napi::Value objectProgram(const Call& call) {
  const ElfObject& object = self<ElfObject>(call);
  const std::string name = toText(call[0], "name");
  object.requireLoaded();
  const bpf_program* program = object.findProgram(name);
  return wrap(call.Env(), std::make_unique<Program>(duplicate(bpf_program__fd(program), name)));
}

Napi::Value openObject(const Call& call) {
  auto object = std::make_unique<ElfObject>();
  object->path = toText(call[0], "path");

  LibbpfLog log;
  bpf_object* elf = bpf_object__open_file(object->path.c_str(), nullptr);
  const int number = errno;
  if (!elf)
    throw log.failure(number, "open " + object->path);
  object->elf.reset(elf, bpf_object__close);

  bpf_map* map = nullptr;
  while ((map = bpf_object__next_map(elf, map)))
    object->maps.push_back(
        {map, bpf_map__name(map), bpf_map__btf_key_type_id(map), bpf_map__btf_value_type_id(map)});
  return wrap(call.Env(), std::move(object));
}

}  // namespace

void exportObject(Napi::Object exports) {
  defineClass(exports.Env(), ElfObject::kName,
              {{"maps", objectMaps},
               {"programs", objectPrograms},
               {"struct", objectStruct},
               {"resize", objectResize},
               {"skip", objectSkip},
               {"reuse", objectReuse},
               {"load", objectLoad},
               {"loadInBackground", objectLoadInBackground},
               {"map", objectMap},
               {"program", objectProgram}});
  defineMethods(exports, {{"openObject", openObject}});
}

}  // namespace fairlead
