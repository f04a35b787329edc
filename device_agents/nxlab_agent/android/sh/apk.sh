# The runner kind "APK": an app's service, started by Android and followed in the log.
# The host's plan sets service, extra, log_tags, service_tag, and how each line of the service begins.
#
# Each kind sets $runs, the folder of its batches, and has these functions:
#   files           runs app.sh as the owner of the runner's files; always called in a subshell
#   install_runner  brings the runner and the plan's blobs to the phone, and sets $runner_now
#   open_runs, close_runs, hold_screen, wake_screen, prepare_launch
#   run_once        starts one launch and waits for its end; sets $outcome, $log, $ending, $cpuset and $peak_kib

START_S=30
LAYER=VK_LAYER_LGL_neural_statistics
runs=/data/data/$PKG/files/nxlab/runs

files() {
  exec run-as $PKG sh -c "$APP" sh "$@"
}

hash_apk() {
  apk_now=
  ask cmd package path $PKG
  [[ $out != *@(find service|Failure calling)* ]] || give_up packages "$out"
  [[ $out == *package:* ]] || return 0
  out=${out#*package:}
  ask sha256sum "${out%%$nl*}" || give_up packages "$out"
  apk_now=${out%% *}
}

install_apk() {
  request apk
  # A prompt on the screen would hold the install for ever.
  receive timeout --foreground $seconds cmd package install -r -d -t -S $bytes
  (($? != 124)) || out="${out:-no answer in time}"
  # An install with warnings is done all the same, although it exits with 1.
  [[ $out == *Success* || $out == *'Completed with warning'* ]]
}

prepare_apk() {
  hash_apk
  [[ $apk_now || $apk ]] || give_up no-runner
  [[ $apk && $apk != "$apk_now" ]] || return 0
  [[ ! $apk_now ]] || raise_fence || give_up
  if ! install_apk; then
    [[ $allow_uninstall && $out == *@(UPDATE_INCOMPATIBLE|VERSION_DOWNGRADE)* ]] || give_up install "$out"
    ask cmd package uninstall $PKG
    install_apk || give_up install "$out"
  fi
  hash_apk
  [[ $apk_now == "$apk" ]] || give_up cut "the installed APK has another hash"
}

install_runner() {
  [[ ! $has_capture || ! $masking ]] || give_up masked "$masking"
  raise_shell_fence || give_up
  prepare_apk
  prepare_files $blobs
  runner_now=$apk_now
}

open_runs() {
  logcat -v threadtime -T $EPOCHREALTIME -s $log_tags VkLayerNeuralStatistics vulkan \
    AndroidRuntime libc:F DEBUG:F 2>&1 |&
  logcat=$!
  # `read -p` would close the pipe at its first timeout.
  exec 3<&p
}

close_runs() {
  kill $logcat 2>/dev/null
  [[ $stopped ]] || stop_runner
}

# NAMESPACE NAME VALUE: a phone that does not let adb change settings is timed without this one.
hold_setting() {
  ask cmd settings put $1 $2 $3 || if [[ $out == *SecurityException* ]]; then
    record refused/$2 .
  else
    problem settings "$out"
  fi
}

hold_screen() {
  # One bit each for mains, USB, wireless and a dock.
  [[ $now_stay_on_while_plugged_in == =15 ]] || beside 'hold_setting global stay_on_while_plugged_in 15'
  [[ $plugged ]] || beside 'hold_setting system screen_off_timeout 86400000'
}

# Holding a screen on does not wake it, and it can time out until the hold is set. So this comes after the hold.
wake_screen() {
  [[ $screen ]] || read_screen
  [[ $screen != Awake && ! $stays_off ]] || return 0
  ask input keyevent KEYCODE_WAKEUP
  read_screen
  [[ $screen == Awake ]] || stays_off=1
}

layer_off() {
  [[ $now_enable_gpu_debug_layers == ?(=0) ]] && return
  put global enable_gpu_debug_layers =0
  if ! join; then
    # Debug layers that are on for another app do not reach the runner.
    [[ $why == *SecurityException* && $now_gpu_debug_app != "=$PKG" ]] || return
    why= now_enable_gpu_debug_layers=
    record refused/enable_gpu_debug_layers .
    return
  fi
  load global $GLOBALS || return
  stopped=
  [[ $now_enable_gpu_debug_layers == =0 ]] || problem layer-on "enable_gpu_debug_layers would not switch off"
}

# FOLDER MODE FILTER
layer_on() {
  local prefix=lgl_neural_statistics file=$ROOT/layer-settings.txt
  print -r -- "$prefix.capture_folder = $1$nl$prefix.statistics_mode = $2$nl$prefix.dispatch_filter = $3" >$file ||
    problem write $file || return
  put global gpu_debug_app =$PKG
  put global gpu_debug_layer_app =$PKG
  put global gpu_debug_layers =$LAYER
  put global enable_gpu_debug_layers =1
  [[ $path_is_set ]] || put_property $PATH_PROPERTY $file || return
  path_is_set=1 stopped=
  join
}

# [MODE FILTER]
prepare_launch() {
  if [[ $1 ]]; then layer_on $folder/capture $1 $2; else layer_off; fi
}

# Follows the log until this launch ends, and sets $outcome. Only lines from the process that logged this
# launch's own folder count, so an earlier run's exit line cannot pass for ours.
watch() {
  local folder=$1 timeout_s=$2 timing=$3 line pid= its_pid tag status since checked gone=0 lines=0 calls=0
  read_clock
  since=$now checked=$now
  while [[ ! $outcome ]]; do
    next_line $poll_s
    status=$?
    if ((status)); then
      ((status > 128)) || outcome=log-lost
      [[ ! $pid ]] || sample_clocks
    else
      set -- $line
      its_pid=$3 tag=${6%:}
      ((lines++ < MAX_LOG_LINES)) || [[ $tag == "$service_tag" ]] && log+=$line$nl
      if [[ ! $pid ]]; then
        if [[ $tag == "$service_tag" && $line == *": $argument_line$folder/"* ]]; then
          pid=$its_pid since=$now
          read -r cpuset 2>/dev/null </proc/$pid/cpuset
        elif [[ $tag == AndroidRuntime && $line == *"Process: $PKG,"* ]]; then
          outcome=broken-runner
        fi
      elif [[ $its_pid == "$pid" ]]; then
        case $tag:$line in
        "$service_tag":*": ${exit_line}0") outcome=ok ;;
        "$service_tag":*": $exit_line"* | "$service_tag":*": $exception_line"*) outcome=failed ;;
        # liblog drops a line when logd is busy.
        "$service_tag":*": $stopping_line") outcome=exit-lost ;;
        "$service_tag":*": $calling_line") ((calls++)) && outcome=disturbed ;;
        VkLayerNeuralStatistics:* | vulkan:*"Loaded layer $LAYER"*) [[ ! $timing ]] || outcome=layer-on ;;
        esac
      fi
    fi
    read_clock
    [[ $outcome || $now == "$checked" ]] && continue
    checked=$now
    ((now - ticked < 3)) || { notify tick; ticked=$now; }
    if [[ ! $pid ]]; then
      ((now - since <= START_S)) || outcome=no-start
    elif ! is_running $pid; then
      # The last lines of a dead process may still be on their way.
      ((status > 128 && gone++ || now - since > timeout_s + 5)) && outcome=crash
    elif ((now - since > timeout_s)); then
      outcome=hang
    else
      read -r line 2>/dev/null </proc/$pid/cpuset && cpuset=$line
    fi
  done
  # The app's process outlives its service.
  [[ $outcome != ok ]] || read_peak $pid
  # A Java exception follows the line that announces it.
  [[ $outcome == @(failed|broken-runner) ]] || return 0
  while ((lines++ < MAX_LOG_LINES)) && next_line 0.3; do log+=$line$nl; done
}

# TIMEOUT_S IS_TIMED
run_once() {
  [[ $stopped ]] || stop_runner || return
  if ask cmd activity start-foreground-service -n $PKG/$service --esa $extra "$arguments" && [[ $out != *Error* ]]; then
    watch $folder $1 "$2"
  else
    outcome=refused log=$out
  fi
  [[ $outcome == ok ]] || { ask dumpsys activity exit-info $PKG; ending=$out; }
  beside stop_runner
}
