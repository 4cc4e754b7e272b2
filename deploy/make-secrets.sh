#!/bin/sh
# Makes a fleet's certificate, users and URLs. docs/deploy.md says where each file goes.
set -eu

fail() {
    echo "$1" >&2
    exit 2
}

[ $# -eq 2 ] || fail "usage: $0 FOLDER HOST, where HOST is the name by which nodes reach the server"
folder=$1
host=$2
case $host in
    "" | *[!A-Za-z0-9.-]*) fail "$host: give a host name or an IPv4 address, with no port" ;;
    *[!0-9.]*) names="DNS:$host" ;;
    *) names="IP:$host" ;;
esac
[ ! -e "$folder" ] || fail "$folder exists, and a fleet may depend on it; name a new folder"

umask 077
mkdir -p "$folder"
cd "$folder"

# The certificate signs itself. Only `openssl ca` can date it back, for hosts whose clocks are slow.
mkdir signing
touch signing/index
cat >signing/config <<END
[authority]
database = signing/index
serial = signing/serial
new_certs_dir = signing
default_md = sha256
policy = subject
x509_extensions = extensions
[subject]
commonName = supplied
[extensions]
extendedKeyUsage = serverAuth
subjectAltName = $names, DNS:valkey, DNS:localhost, IP:127.0.0.1
END
said=$(
    exec 2>&1
    openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 \
        -subj "/CN=Explore Cluster" -keyout server.key -out signing/request &&
        openssl ca -batch -notext -config signing/config -name authority -rand_serial -selfsign \
            -keyfile server.key -in signing/request -out server.crt \
            -startdate 20250101000000Z -days 825
) || fail "$said"
rm -r signing
cp server.crt ca.crt

node=$(openssl rand -hex 24)
admin=$(openssl rand -hex 24)
hashed() {
    printf %s "$1" | openssl dgst -sha256 -r | cut -d ' ' -f 1
}
# The node user reads and writes the fleet's keys. It cannot flush, reconfigure, replicate or stop
# the server, list or kill its clients, or change users. Celery subscribes by pattern, which a
# narrower rule for channels would refuse. Data sets travel on channels too.
data="+@keyspace +@string +@hash +@list +@set +@sortedset +@stream +@pubsub +@transaction"
scripts="+eval +evalsha +script|load"
rights="~xc:* &* -@all +@connection $data -@admin -@dangerous $scripts +info +time"
cat >users.acl <<END
user default off
user node on #$(hashed "$node") $rights
user admin on #$(hashed "$admin") ~* &* +@all
END

url() {
    echo "EXPLORE_CLUSTER_REDIS_URL=rediss://node:$node@$1:6379/0?ssl_ca_certs=$2/ca.crt"
}
encoded_folder=$(printf %s "$PWD" | sed 's/%/%25/g; s/ /%20/g; s/#/%23/g; s/&/%26/g; s/+/%2B/g')
url "$host" /etc/explore-cluster >node.env
url valkey /etc/explore-cluster >container.env
echo "export '$(url "$host" "$encoded_folder" | sed "s/'/%27/g; s/@/%40/2g")'" >operator.sh
echo "$admin" >admin.password

# Containers read these as other users. On this machine, the folder's own mode guards them.
chmod 644 ca.crt server.crt server.key users.acl
echo "Made $folder. To use the fleet from this shell, run: . $folder/operator.sh"
