# Where an agent keeps a release that it has downloaded, so that it takes this one for its own.
install_runner() {
  local installs="$STATE_DIR/host/installs"
  retry curl --fail --silent --show-error --location --output "$scratch/runner.tar.gz" --url "$RUNNER_URL"
  verify "$scratch/runner.tar.gz" "$RUNNER_SHA256"
  rm -rf "$installs"
  mkdir -p "$installs/$RUNNER_SHA256"
  tar -xzf "$scratch/runner.tar.gz" -C "$installs/$RUNNER_SHA256" --no-same-owner --no-same-permissions
  chmod 755 "$installs/$RUNNER_SHA256"
  ln -s "$RUNNER_SHA256" "$installs/current"
}

[ -z "$RUNNER_URL" ] || once runner "$RUNNER_SHA256"
begin finish
"$PREFIX/venv/bin/python" -I -c 'import runyard.app.instance.agent'  # so that no boot need compile it
rm -rf "$scratch"
# Powering off terminates a builder, so none is left behind. The delay is for the image to be taken.
shutdown --poweroff "+$LINGER_MINUTES"
sync
echo "$SUCCEEDED"
