#pragma once

#include <memory>

#include "call.h"

// JavaScript objects that own something of the kernel's. Napi::ObjectWrap is not used, because it
// answers a foreign `this` with an error that has no code, and has no notion of being closed.
namespace fairlead {

// A resource's destructor is the one way in which a handle closes.
struct Resource {
  virtual ~Resource() = default;
};

enum class Lifetime {
  UntilCollected,
  // For what works by merely existing: a lock must not lapse because no variable names it.
  UntilClosed,
};

// A subclass of Resource names itself in `static constexpr const char* kName`.
void defineClass(Napi::Env env, const char* name, std::initializer_list<Method> methods);
Napi::Value wrapResource(Napi::Env env, const char* className, std::unique_ptr<Resource> resource,
                         Lifetime lifetime);
Resource& unwrapResource(Napi::Value value, const char* className, const char* name);

template <typename T>
Napi::Value wrap(Napi::Env env, std::unique_ptr<T> resource,
                 Lifetime lifetime = Lifetime::UntilCollected) {
  return wrapResource(env, T::kName, std::move(resource), lifetime);
}

// Valid until JavaScript next runs, which a getter on another argument can make it do.
template <typename T>
T& unwrap(Napi::Value value, const char* name) {
  return static_cast<T&>(unwrapResource(value, T::kName, name));
}

template <typename T>
T& self(const Call& call) {
  return unwrap<T>(call.This(), "this");
}

}  // namespace fairlead
