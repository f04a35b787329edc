# Short calls that clear up. Each runs guarded.

# Ends our batch, finished or not, unless a later worker has taken it over.
release() {
  ! is_above_fence $key || problem stale-fence || return
  find_holder && [[ $holder == "$key" ]] && kill_holder
  tidy $key
}

recover() {
  find_holder && is_below_fence $holder && kill_holder
  tidy && { raise_shell_fence || why=; } && app_if_usable fence $epoch $number
}

restore() {
  ! find_holder || problem busy "${holder%%.*}" || return
  tidy && stop_runner && load_for "$1" && replay "$1" && release_performance
}

snapshot() {
  load_for 'global screen_off_timeout' || return
  local name
  for name in $GLOBALS; do eval "say global/$name \"\$now_$name\""; done
  say system/screen_off_timeout "$now_screen_off_timeout"
  for name in $LAYERS_PROPERTY $PATH_PROPERTY $STATISTICS_PROPERTY; do
    ask getprop $name || problem settings "$out" || return
    say property/$name "${out:+=$out}"
  done
  [[ ! -s $ROOT/undo ]] || say undo "$(<$ROOT/undo)"
}

may_reboot() {
  ! find_holder || problem busy "${holder%%.*}" || return
  ask dumpsys lock_settings
  say locks "$out"
}

upkeep() {
  guarded "$@" || fail
  say ok
}
