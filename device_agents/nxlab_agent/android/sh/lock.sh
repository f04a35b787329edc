# The lock, the fence, and cleanup after dead scripts. Fence numbers are zero-padded and compared as text,
# because mksh counts in 32 bits.

# Runs a function under flock, which the kernel frees if the holder dies. Locking a folder leaves no file.
guarded() {
  { flock -x 0 || problem lock "flock failed" && "$@"; } </data/local/tmp
}

take_lock() {
  is_running $$
  print -r -- "$boot $$ $started $key $1" >$ROOT/lock || problem write $ROOT/lock
}

kill_holder() {
  kill -KILL -- -$holder_pid $holder_pid 2>/dev/null
  # What it started through run-as belongs to the app, and would go on writing.
  app kill -KILL -- -$holder_pid
  while find_holder; do sleep 0.05; done
}

is_below_fence() {
  [[ $1 == "$epoch".* ]] && read_claim $1 && [[ $its_number < $number ]]
}

is_above_fence() {
  [[ $1 == "$epoch".* ]] && read_claim $1 && [[ $its_number > $number ]]
}

check_claims() {
  local each
  list_batches
  for each in $batches; do
    ! is_above_fence $each || problem stale-fence || return
  done
}

# An app that is gone or not debuggable holds none of our files.
app_if_usable() {
  app "$@" || [[ $out == *@(unknown package|not debuggable)* ]] || problem app "$out"
}

# The fence beside a plain executable's cache, if this lab has one there.
raise_shell_fence() {
  local seen file=$SHELL_FILES/fences/$epoch
  read -r seen 2>/dev/null <$file || return 0
  [[ ! $seen > $number ]] || problem stale-fence || return
  print -r -- $number 1<>$file
}

# Stores our fence number beside each cache, unless a higher one is there.
raise_fence() {
  raise_shell_fence || return
  app_if_usable fence $epoch $number || return
  [[ $out != stale ]] || problem stale-fence
}

# KEY: ends a batch's plain executable. Fails if the batch is the app's.
stop_executable() {
  local its_boot pid its_start
  read -r its_boot pid its_start 2>/dev/null <$ROOT/$1/plain || return
  [[ $its_boot == "$boot" ]] && is_running $pid && [[ $started == "$its_start" ]] && kill -KILL $pid
  return 0
}

# Undoes a dead lock holder's changes, and removes abandoned batches and the one named.
tidy() {
  local each kept= dropped= in_app= cap_kib=
  if ! find_holder && [[ -s $ROOT/lock || -s $ROOT/undo ]]; then
    stop_runner && undo || return
    : >$ROOT/lock
  fi
  list_batches
  for each in $batches; do
    if [[ $each == "$holder" ]] || { [[ $each != "$1" ]] && is_waiting $each && ! is_below_fence $each; }; then
      kept+=" $each"
    else
      dropped+=" $ROOT/$each"
      stop_executable $each && continue
      in_app=1
      # A batch that did not finish has not trimmed the cache either.
      [[ $holder || -s $ROOT/$each/done ]] || { read_claim $each && cap_kib=$its_cap_kib; }
    fi
  done
  [[ ! $in_app ]] || app_if_usable drop "$cap_kib" $kept || return
  [[ $kept || ! -d $ROOT ]] || dropped=$ROOT
  [[ ! $dropped ]] || ask rm -rf $dropped || problem write "$ROOT $out"
}
