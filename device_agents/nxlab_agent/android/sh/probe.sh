# Reads and changes nothing. The argument is the boot id for which the host already knows the GPU.
# Sets $properties, and $unclear if the phone is locked by a batch or has leftovers.

probe() {
  local each battery thermal
  say boot "$boot"
  # Only short records may be written side by side: a long one could be split.
  beside 'ask df -k /data/local/tmp; say df "$out"'
  beside 'ask cmd package path $PKG; say package "$out"'
  ask getprop; properties=$out
  ask dumpsys battery; battery=$out
  ask dumpsys thermalservice; thermal=$out
  find_clocks
  read_limits
  ((limit_percent == 100)) || thermal+="${nl}Clock limit: $limit_percent"
  join
  say properties "$properties"
  say battery "$battery"
  say thermal "$thermal"
  if [[ $1 != "$boot" ]]; then
    ask timeout 10 cmd gpu vkjson; say vkjson "$out"
  fi
  if find_holder; then
    unclear=holder
  elif [[ -s $ROOT/lock || -s $ROOT/undo ]]; then
    unclear=dirty
  else
    list_batches
    [[ $batches || ! -d $ROOT ]] || unclear=dirty
    for each in $batches; do is_waiting $each || unclear=dirty; done
  fi
  [[ ! $unclear ]] || say $unclear "${holder%%.*}"
  say ok
}
