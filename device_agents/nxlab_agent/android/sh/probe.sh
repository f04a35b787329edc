# Reads and changes nothing. The argument is the boot id for which the host already knows the GPU.

probe() {
  local each
  say boot "$boot"
  ask getprop; say properties "$out"
  ask df -k /data/local/tmp; say df "$out"
  ask dumpsys battery; say battery "$out"
  ask dumpsys thermalservice; say thermal "$out"
  ask cmd package path $PKG; say package "$out"
  if [[ $1 != "$boot" ]]; then
    ask timeout 10 cmd gpu vkjson; say vkjson "$out"
  fi
  if find_holder; then
    say holder "${holder%%.*}"
  elif [[ -s $ROOT/lock || -s $ROOT/undo ]]; then
    say dirty
  else
    list_batches
    [[ $batches || ! -d $ROOT ]] || say dirty
    for each in $batches; do is_waiting $each || say dirty; done
  fi
  say ok
}
