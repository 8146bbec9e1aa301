# A pluggable discovery program that reports one connected board.
port='{"address": "COM9", "protocol": "serial", "properties": {"vid": "0x1209", "pid": "0x000A"}}'
while read -r command _; do
    case $command in
    HELLO) echo '{"eventType": "hello", "protocolVersion": 1, "message": "OK"}' ;;
    START_SYNC) echo '{"eventType": "start_sync", "message": "OK"} {"eventType": "add", "port": '"$port}" ;;
    STOP) echo '{"eventType": "stop", "message": "OK"}' ;;
    QUIT) echo '{"eventType": "quit", "message": "OK"}' && exit ;;
    esac
done
