# Added to the plan of a traced batch: keeps each command with its exit status and output.

ask() {
  out=$("$@" 2>&1 </dev/null)
  local status=$?
  say asked "$*${nl}exit $status$nl$out" 2>/dev/null >>$dir/trace
  return $status
}
