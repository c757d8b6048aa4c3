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
ExecStart=$PREFIX/venv/bin/python -I -m runyard.app.instance $STACK $REGION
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
ExecStart=$PREFIX/venv/bin/python -I -m runyard.app.instance_watch poweroff
TimeoutStartSec=300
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
systemctl enable --now runyard-instance.service runyard-watch.timer
# Until the watch is known to work, only this script can end the instance.
begin watch
systemctl start runyard-watch.service
echo "runyard: boot done at $SECONDS s"
