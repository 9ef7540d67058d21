# Builds the addon when the packed tarball is installed. The tarball carries the BPF object.
{
  "targets": [
    {
      "target_name": "fairlead",
      # Most of the time goes to parsing napi.h, so compile one file that includes all the others.
      "sources": [
        "<!(mkdir -p build && ls native/*.cc | sed 's/.*/#include <&>/' >build/unity.cc && echo build/unity.cc)",
      ],
      "include_dirs": [".", "<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": ["NAPI_VERSION=8", "NAPI_CPP_EXCEPTIONS", "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS"],
      "cflags_cc!": ["-fno-exceptions", "-fno-rtti"],
      "cflags_cc": ["-O1", "-fvisibility=hidden"],
      "libraries": ["-lbpf", "-lmnl", "-lnftnl"],
    },
  ],
}
