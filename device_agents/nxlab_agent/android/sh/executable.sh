# The runner kind "plain executable": a child of the worker, with a real exit code. It needs no install, setting
# or log, and its files are the shell's. apk.sh describes the functions that each kind has.

plain=1
runs=$ROOT

files() {
  BASE=$SHELL_FILES RUNS=$runs
  unset started
  eval "$APP"
}

# The executable is one of the plan's blobs. It is large, so it is hashed only once a boot, unless it changes.
install_runner() {
  local verified=$SHELL_FILES/verified file=$SHELL_FILES/cache/$executable line surveyed=$blobs
  # Once the shell's folder has a fence for this lab, both kinds raise it. Until then the app's counts.
  [[ -f $SHELL_FILES/fences/$epoch ]] || { app fence $epoch $number; [[ $out != stale ]] || give_up stale-fence; }
  read -r line 2>/dev/null <$verified
  [[ $line == "$boot $executable" && -x $file && ! $file -nt $verified ]] && surveyed=${blobs/$executable}
  prepare_files $surveyed
  [[ $surveyed != "$blobs" ]] || print -r -- "$boot $executable" >$verified
  runner_now=$executable
}

open_runs() {
  :
}

hold_screen() {
  :
}

wake_screen() {
  [[ $screen ]] || read_screen
}

prepare_launch() {
  :
}

run_once() {
  local pid line status since lines=0 polled=
  {
    for line in "${variables[@]}"; do export "$line"; done
    exec $SHELL_FILES/cache/$executable "${arguments[@]}"
  } </dev/null 2>&1 |&
  pid=$!
  exec 3<&p
  # Lets `tidy` end a runner that has outlived its worker.
  is_running $pid && print -r -- "$boot $pid $started" >$dir/plain
  read -r cpuset 2>/dev/null </proc/$pid/cpuset
  read_clock
  since=$now
  while [[ ! $outcome ]]; do
    next_line 0.1
    status=$?
    if ((!status)); then
      ((lines++ < MAX_LOG_LINES)) || [[ $line == *"$error_mark"* ]] && log+=$line$nl
    elif ((status > 128)); then
      sample_clocks
    else
      break
    fi
    read_clock
    # The figure goes with the process, so it is read every tenth of a second.
    [[ $polled == "$tenths_up" ]] || read_peak $pid
    polled=$tenths_up
    ((now - ticked < 3)) || { notify tick; ticked=$now; }
    ((now - since <= $1)) || { kill -KILL $pid; outcome=hang; }
  done
  wait $pid
  ending=$?
  exec 3<&-
  [[ $outcome ]] || if ((ending)); then outcome=failed; else outcome=ok; fi
}

close_runs() {
  :
}
