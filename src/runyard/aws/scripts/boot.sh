begin agent
rm -rf "$scratch"

cat >/etc/systemd/system/runyard-instance.service <<UNIT
[Unit]
Description=runyard agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=$PREFIX/venv/bin/python -I -m runyard.app.instance.agent $STACK $REGION
KillMode=process
Restart=always
RestartSec=2
OOMPolicy=continue
TasksMax=infinity
LimitNOFILE=65536
StandardOutput=journal+console
StandardError=inherit

[Install]
WantedBy=multi-user.target
UNIT

cat >/etc/systemd/system/runyard-watch.service <<UNIT
[Unit]
Description=Power off an idle instance that has no controller

[Service]
Type=oneshot
ExecStart=$PREFIX/venv/bin/python -I -m runyard.app.instance.watchdog poweroff
TimeoutStartSec=300
StandardOutput=journal+console
UNIT

cat >/etc/systemd/system/runyard-watch.timer <<UNIT
[Timer]
OnActiveSec=60
OnUnitInactiveSec=60
AccuracySec=5

[Install]
WantedBy=timers.target
UNIT

systemctl daemon-reload
# Once by hand, so that no job starts on an instance that could not end itself.
systemctl start runyard-watch.service
systemctl enable --now runyard-watch.timer runyard-instance.service
echo "runyard: boot done at $SECONDS s"
