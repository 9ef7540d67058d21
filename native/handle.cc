#include "handle.h"

#include <cstring>
#include <map>

namespace fairlead {
namespace {

// Tells our objects from those that other addons wrap.
constexpr napi_type_tag kHandleTag = {0x6f1d3c52a9e84b07, 0xb4c27e915d08f3a6};

struct Slot {
  const char* className;
  std::unique_ptr<Resource> resource;
  Napi::ObjectReference keepAlive;
};

// One for each environment, since worker threads share no JavaScript values.
struct Classes {
  std::map<std::string, Napi::FunctionReference> constructors;
  bool constructing = false;
};

Classes& classesOf(Napi::Env env) {
  if (!env.GetInstanceData<Classes>())
    env.SetInstanceData(new Classes);
  return *env.GetInstanceData<Classes>();
}

Slot* findSlot(Napi::Value value) {
  void* slot = nullptr;
  if (value.IsObject() && value.As<Napi::Object>().CheckTypeTag(&kHandleTag))
    napi_unwrap(value.Env(), value, &slot);
  return static_cast<Slot*>(slot);
}

Napi::Value constructHandle(const Call& call) {
  if (!std::exchange(classesOf(call.Env()).constructing, false))
    throw Failure{"ERR_ILLEGAL_CONSTRUCTOR", "handles come only from the addon's functions"};
  return call.This();
}

Napi::Value closeHandle(const Call& call) {
  Slot* slot = findSlot(call.This());
  if (!slot)
    throw wrongType("this", "a handle");
  slot->resource.reset();
  slot->keepAlive.Reset();
  return {};
}

}  // namespace

void defineClass(Napi::Env env, const char* name, std::initializer_list<Method> methods) {
  const Napi::Function constructor = makeFunction(env, {name, constructHandle});
  const auto prototype = constructor.Get("prototype").As<Napi::Object>();
  defineMethods(prototype, methods);
  defineMethods(prototype, {{"close", closeHandle}});
  classesOf(env).constructors[name] = Napi::Persistent(constructor);
}

Napi::Value wrapResource(Napi::Env env, const char* className, std::unique_ptr<Resource> resource,
                         Lifetime lifetime) {
  Classes& classes = classesOf(env);
  classes.constructing = true;
  const Napi::Object object = classes.constructors.at(className).New({});

  auto slot = std::make_unique<Slot>(Slot{className, std::move(resource), {}});
  if (lifetime == Lifetime::UntilClosed)
    slot->keepAlive = Napi::Persistent(object);
  object.TypeTag(&kHandleTag);
  const auto finalize = [](napi_env, void* data, void*) { delete static_cast<Slot*>(data); };
  if (napi_wrap(env, object, slot.get(), finalize, nullptr, nullptr) != napi_ok)
    throw Napi::Error::New(env);
  slot.release();
  return object;
}

Resource& unwrapResource(Napi::Value value, const char* className, const char* name) {
  const Slot* slot = findSlot(value);
  if (!slot || strcmp(slot->className, className) != 0)
    throw wrongType(name, std::string("a ") + className);
  if (!slot->resource)
    throw Failure{"ERR_CLOSED", std::string("the ") + className + " is closed"};
  return *slot->resource;
}

}  // namespace fairlead
