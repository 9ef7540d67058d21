# Builds the addon when the packed tarball is installed. The tarball carries the BPF object.
{
  "targets": [
    {
      "target_name": "fairlead",
      "sources": [
        "native/addon.cc",
        "native/btf.cc",
        "native/call.cc",
        "native/devices.cc",
        "native/errors.cc",
        "native/handle.cc",
        "native/link.cc",
        "native/map.cc",
        "native/netlink.cc",
        "native/object.cc",
        "native/pinnable.cc",
        "native/program.cc",
        "native/ring.cc",
        "native/system.cc",
        "native/tc.cc",
        "native/watch.cc",
      ],
      "include_dirs": ["<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": ["NAPI_VERSION=8", "NAPI_CPP_EXCEPTIONS", "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS"],
      "cflags_cc!": ["-fno-exceptions", "-fno-rtti"],
      "cflags_cc": ["-fvisibility=hidden"],
      "libraries": ["-lbpf", "-lmnl"],
    },
  ],
}
