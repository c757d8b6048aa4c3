# The first process of a runner's container, run by bash in the runner's root. The agent puts `export` lines
# above it, and can see only what it prints: the listener's output, its counters, and lines of its own.
rm -f "$0" 2>/dev/null # it holds the runner's keys
echo "runyard: begun"

worker=
has_worker() {
  local file program script
  for file in $worker /proc/[0-9]*/cmdline; do
    program= script=
    { read -rd '' program; read -rd '' script; [[ $script != -* ]] || read -rd '' script; } 2>/dev/null <"$file"
    if [[ $program == "$PWD/bin/Runner.Worker" || $script == "$PWD/bin/Runner.Worker" ]]; then
      worker=$file
      return 0
    fi
  done
  return 1
}

# A listener can hang, and never say that its Worker has ended.
watch_worker() {
  local was=worker now
  while sleep 5; do
    has_worker && now=worker || now="no worker"
    [[ $now == "$was" ]] || echo "runyard: $now"
    was=$now
  done
}

relay_counters() {
  local line
  while read -r line; do
    case $line in
    MessageReceived_*) echo "$line" ;;
    StartingWorkerProcess*)
      echo "runyard: worker"
      watch_worker &
      ;;
    esac
  done
}

cd -P . || exit
if [[ ! -x bin/Runner.Listener || ! -w . ]]; then
  echo "$PWD must hold GitHub's runner, and be writable by the image's user; see runner_path"
  exit 1
fi

# Through a pipe, the first sign of a job is in the log as soon as the listener has it.
export RUNNER_PERFLOG=$PWD/_counters
mkdir -p "$RUNNER_PERFLOG" && mkfifo "$RUNNER_PERFLOG/Runner.perf" || exit
exec 3<>"$RUNNER_PERFLOG/Runner.perf"
relay_counters <&3 &

listener=
trap 'echo "runyard: stopped"; [[ $listener ]] && kill -TERM "$listener" || exit' INT TERM
unset ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT # GitHub's image sets it, and it would bury the signs
set -m                                   # or the listener and its steps would ignore SIGINT
ACTIONS_RUNNER_INPUT_JITCONFIG=$jit_config "$PWD/bin/Runner.Listener" run 2>&1 3<&- </dev/null &
listener=$!
set +m

while wait "$listener"; code=$?; kill -0 "$listener" 2>/dev/null; do :; done
while has_worker; do sleep 1; done # a job outlives its listener, but not this script
exit "$code"
