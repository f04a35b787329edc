# Keeps a runner's files. For the app it runs through run-as, in the app's data folder; for a plain executable
# it runs as the shell, with BASE and RUNS set. The arguments are the command to run.

set +U -f -o pipefail
umask 077
BASE=${BASE:-$PWD/files/nxlab}
RUNS=${RUNS:-$BASE/runs}
CACHE=$BASE/cache
LAYER=$PWD/libVkLayerNeuralStatistics.so

# Waits for all that is listed in $started, and fails if any of it did.
await() {
  local each failed=
  for each in "${started[@]}"; do wait $each || failed=1; done
  unset started
  [[ ! $failed ]]
}

# EPOCH NUMBER
fence() {
  local seen
  [[ -d $CACHE && -d $BASE/fences ]] || mkdir -p $CACHE $BASE/fences || exit
  read -r seen 2>/dev/null <$BASE/fences/$1
  [[ $seen > $2 ]] && print stale && exit 0
  # Overwritten in place: it is never empty, and needs no free space.
  [[ $seen == "$2" ]] || print -r -- $2 1<>$BASE/fences/$1
}

# EPOCH NUMBER HASH...: prints the layer's hash, then the hashes that the cache lacks or holds damaged.
survey() {
  local name present= sums layer= missing=
  fence $1 $2 || return
  shift 2
  cd $CACHE || return
  for name; do
    if [[ -f $name ]]; then present+=" $name"; else missing+=" $name"; fi
  done
  [[ ! $present ]] || { touch -c $present & started+=($!); }
  [[ ! -f $LAYER ]] || present+=" $LAYER"
  [[ ! $present ]] || sums=$(sha256sum $present) || return
  await || return
  set -- $sums
  while (($#)); do
    if [[ $2 == "$LAYER" ]]; then
      layer=$1
    elif [[ $1 != "$2" ]]; then
      rm -f $2
      missing+=" $2"
    fi
    shift 2
  done
  print -r -- "layer=$layer$missing"
}

# KIB HASH...: keeps the hashes named, and as many of the others, newest first, as fit.
trim() {
  local room_kib=$1 keep=" $* " listing old=
  listing=$(ls -1skt $CACHE) || return
  set -- $listing
  while (($#)); do
    if [[ $1 != total && $keep != *" $2 "* ]]; then
      if (($1 <= room_kib)); then ((room_kib -= $1)); else old+=" $2"; fi
    fi
    shift 2
  done
  [[ ! $old ]] || { cd $CACHE && rm -f $old; }
}

# KEY ROOM_KIB LAYER_HASH HASH...: a tar on stdin. Only a file that matches its hash enters the cache.
store() {
  local incoming=$RUNS/$1/incoming room_kib=$2 layer=$3 names sums good=
  shift 3
  trim $room_kib "$@" && mkdir -p $incoming && cd $incoming && tar -xf - || return
  names=$(ls) && sums=$(sha256sum $names </dev/null) || return
  set -- $sums
  while (($#)); do
    if [[ $2 == layer && $1 == "$layer" ]]; then
      mv -f layer $LAYER || return
    elif [[ $1 == "$2" ]]; then
      good+=" $2"
    else
      print -r -- "checksum mismatch: $2"
      return 1
    fi
    shift 2
  done
  # The tar's dates would make these the first to be trimmed.
  [[ ! $good ]] || { touch -c $good && mv -f $good $CACHE/; }
}

# RUN FOLDER... -- ([copy:]HASH PATH)...
stage() {
  local run=$RUNS/$1 folders each cached=
  shift
  while [[ $1 != -- ]]; do
    folders+=("$run/$1")
    shift
  done
  shift
  for each; do [[ $each == @(in/|copy:)* ]] || cached+=" $CACHE/$each"; done
  mkdir -p $run/links "${folders[@]}" || return
  # One program makes all the links, as `rename` is built in. Content that is used twice needs one more.
  [[ ! $cached ]] || ln -sf $cached $run/links/ || return
  while (($#)); do
    if [[ $1 == copy:* ]]; then
      cp $CACHE/${1#copy:} "$run/$2"
    else
      rename $run/links/$1 "$run/$2" 2>/dev/null || ln -sf $CACHE/$1 "$run/$2"
    fi || return
    shift 2
  done
}

# RUN LAUNCH: empties a launch's folder for a redo.
clear() {
  cd $RUNS/$1/out/$2 && rm -rf capture && find . -type f -delete
}

# Whether a launch's outputs equal those of an earlier one that was kept. Needs $sums and $run.
is_repeat() {
  local line outputs= IFS=$'\n'
  for line in $sums; do
    [[ $line == *"  ./$1/outputs/"* ]] && outputs+="${line%% *}${line#*/outputs} "
  done
  [[ -f $run/kept && $'\n'$(<$run/kept)$'\n' == *$'\n'"$outputs"$'\n'* ]] && return
  print -r -- "$outputs" >>$run/kept
  return 1
}

# RUN CAP_KIB (LAUNCH:KEEP)...
settle() {
  local run=$RUNS/$1 cap_kib=$2 each names= unwanted= sums
  shift 2
  [[ ! $cap_kib ]] || { trim $cap_kib & started+=($!); }
  if (($#)); then
    for each; do names+=" ./${each%:*}"; done
    cd $run/out && sums=$(find $names -type f -exec sha256sum {} +) || return
    for each; do
      [[ $each == *:1 ]] && ! is_repeat ${each%:*} || unwanted+=" ./${each%:*}/outputs"
    done
    [[ ! $unwanted ]] || rm -rf $unwanted || return
    print -r -- "$sums" >>SHA256SUMS || return
  fi
  await
}

# KEY: prints nothing if no launch was reached.
collect() {
  set +f
  set -- $RUNS/$1/*/out
  [[ ! -f $1/SHA256SUMS ]] || { cd $1 && tar -cf - .; }
}

# CAP_KIB KEY...: removes the files of every batch but those named; with a cap, trims the cache.
drop() {
  local cap_kib=$1 each unwanted=$RUNS
  shift
  if (($#)); then
    unwanted=
    set +f
    for each in $RUNS/*; do [[ " $* " == *" ${each##*/} "* ]] || unwanted+=" $each"; done
    set -f
  fi
  [[ ! $unwanted ]] || rm -rf $unwanted || return
  [[ ! $cap_kib || ! -d $CACHE ]] || trim $cap_kib
}

"$@"
