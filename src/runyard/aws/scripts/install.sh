# What a boot and a bake share. No variable has braces, which CloudFormation may take for its own.
set -euo pipefail
umask 022
export HOME=/root
exec </dev/null > >(tee -a /var/log/runyard-boot.log /dev/console) 2>&1

PREFIX=/opt/runyard
READ_CONSOLE_S=120
step=start

fail() {
  set +e
  echo "$FAILED in the step '$step': $1"
  sleep "$READ_CONSOLE_S"
  poweroff
}

finish() {
  local code=$?
  kill "$deadline" || true
  [ "$code" = 0 ] || fail "exit code $code"
}

# A step that hangs must not be billed for ever.
(
  sleep "$GIVE_UP_AFTER_S" &
  trap 'kill $!; exit' TERM
  wait $! || true
  step=$(cat /run/runyard-step)
  fail "not done after $GIVE_UP_AFTER_S s"
) &
deadline=$!
trap finish EXIT

begin() {
  step=$1
  echo "$step" >/run/runyard-step
}

# once STEP FINGERPRINT: runs install_STEP, unless the image has had the very same thing done to it.
once() {
  begin "$1"
  local mark="$PREFIX/done/$1" fingerprint
  fingerprint=$({ declare -f "install_$1"; echo "$2"; } | sha256sum)
  if [ -f "$mark" ] && [ "$(cat "$mark")" = "$fingerprint" ]; then
    echo "runyard: $1: already in the image"
    return
  fi
  echo "runyard: $1: starting at $SECONDS s"
  rm -f "$mark"
  "install_$1"
  echo "$fingerprint" >"$mark"
}

# Early in a boot, the network and the role's credentials may be late, and dnf's lock may be held.
retry() {
  for pause_s in 2 5 15; do
    "$@" && return
    sleep "$pause_s"
  done
  "$@"
}

verify() {
  echo "$2  $1" | sha256sum --check --quiet
}

fetch() {
  retry aws s3 cp --only-show-errors --region "$REGION" "s3://$BUCKET/$1" "$3"
  verify "$3" "$2"
}

install_system() {
  retry dnf install --assumeyes --quiet python3.11 python3.11-pip git docker libicu openssl-libs krb5-libs \
    zlib tar gzip unzip sudo
  id "$JOB_USER" >/dev/null 2>&1 || useradd --create-home "$JOB_USER"
  usermod --append --groups docker "$JOB_USER"
  echo "$JOB_USER ALL=(ALL) NOPASSWD:ALL" >/etc/sudoers.d/runyard
  chmod 440 /etc/sudoers.d/runyard
  systemctl enable --now docker.service
}

install_runyard() {
  fetch "$BUNDLE_KEY" "$BUNDLE_SHA256" "$scratch/bundle.tar.gz"
  tar -xzf "$scratch/bundle.tar.gz" -C "$scratch"
  python3.11 -m venv --clear "$PREFIX/venv"
  # Most of the files are never imported, and compiling them all would hold up the boot.
  "$PREFIX/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-index \
    --find-links "$scratch/wheels" 'runyard[aws]'
}

install_setup() {
  local script="$scratch/setup"
  fetch "$SETUP_KEY" "$SETUP_SHA256" "$script"
  # As Windows editors save it, neither the kernel nor a shell can read it.
  LC_ALL=C sed -i '1s/^\xEF\xBB\xBF//; s/\r$//' "$script"
  chmod +x "$script"
  (cd /root && RUNYARD_JOB_USER=$JOB_USER RUNYARD_POOL=$POOL "$script")
}

echo "runyard: setting up for the pool $POOL of the stack $STACK"
mkdir -p "$PREFIX/done"
scratch=$(mktemp -d -p /var/tmp)
once system "$JOB_USER"
once runyard "$BUNDLE_SHA256"
[ -z "$SETUP_KEY" ] || once setup "$SETUP_SHA256"
