#!/bin/sh
# Links the runner for each machine, and packs it with the C and C++ libraries, as a phone has none of these.
# The results are /opt/runner and /opt/stand-in, each with a folder for a machine.
set -eu
cd "$(dirname "$0")"

# FOLDER [FLAG...]
link() {
  folder=$1/$machine
  shift
  mkdir -p "$folder"
  for name in '' _backend_xnnpack _etdump _kernels_optimized _kernels_quantized _threadpool; do
    cp "$wheel/lib/libexecutorch$name.so" "$folder"
  done
  $compiler -std=c++17 -O2 -s -Wno-deprecated-declarations -DC10_USING_CUSTOM_GENERATED_MACROS \
    -DET_EVENT_TRACER_ENABLED -isystem "$wheel/include" -isystem "$wheel/include/executorch/runtime/core/portable_type/c10" \
    runner.cpp "$@" -o "$folder/runner" -L"$folder" -Wl,--no-as-needed,-rpath-link,"$folder",-z,max-page-size=65536 \
    $(cd "$folder" && printf ' -l:%s' libexecutorch*.so)
  for name in libc.so.6 libdl.so.2 libgcc_s.so.1 libm.so.6 libpthread.so.0 libstdc++.so.6; do
    cp "$($compiler -print-file-name=$name)" "$folder"
  done
  cp "$($compiler -print-file-name="$loader")" "$folder/loader"
}

for pair in aarch64:ld-linux-aarch64.so.1 x86_64:ld-linux-x86-64.so.2; do
  machine=${pair%:*} loader=${pair#*:}
  compiler=$machine-linux-gnu-g++-14 wheel=wheels/$machine/executorch
  python3 -m pip download --progress-bar off --no-deps --require-hashes -r requirements.txt --dest "wheels/$machine" \
    --only-binary :all: --python-version 3.12 --platform "manylinux_2_28_$machine"
  python3 -m zipfile -e wheels/"$machine"/*.whl "wheels/$machine"
  link /opt/runner
done

# Virtual devices are x86-64. The wheel has its VGF delegate only inside the Python extension, which registers it
# as it loads. Nothing calls the extension, so empty symbols stand for all that it needs of Python and PyTorch.
link /opt/stand-in -DSTAND_IN
cp "$wheel"/extension/pybindings/_C.*.so "$folder/libvgf.so"
nm -D --undefined-only "$folder/libvgf.so" | sed -nE 's/^ +U (_?Py[^@]*|_Z[^@]*(2at|3c10|5torch|6caffe2|8pybind11)[^@]*|THP[^@]*)$/\1/p' |
  grep -v '^_ZNK\?10executorch' | sed 's/.*/void &() {}/' | x86_64-linux-gnu-gcc-14 -shared -fPIC -s -xc - -o "$folder/libabsent.so"
for name in $(patchelf --print-needed "$folder/libvgf.so" | grep -E 'libtorch|libc10|openvino|qnn'); do
  patchelf --remove-needed "$name" "$folder/libvgf.so"
done
patchelf --add-needed libabsent.so "$folder/libvgf.so"
patchelf --add-needed libvgf.so "$folder/runner"
