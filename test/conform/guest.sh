# shellcheck shell=dash
# The QEMU guest serves its PCI device to the tester, until something connects to port 4795.

ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.2
uetctl conform --serve 10.0.2.15 --device 0000:00:04.0 --timeout 20 &
nc -l -p 4795 </dev/null
kill $!
