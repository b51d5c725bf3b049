# Usage: PORT=8080 sh nginx.sh NGINX DIR
# nginx reads no environment variables, so this writes its configuration.
set -e
prefix="$2/$PORT"
mkdir -p "$prefix"
head -c 3000 /dev/zero >"$prefix/long"
cat >"$prefix/nginx.conf" <<CONF
daemon off;
pid nginx.pid;
error_log stderr;
events {}
http {
  access_log /dev/stdout;
  client_body_temp_path temp;
  proxy_temp_path temp;
  fastcgi_temp_path temp;
  uwsgi_temp_path temp;
  scgi_temp_path temp;
  server {
    listen 127.0.0.1:$PORT;
    root .;
    location / { return 200 "hello\n"; }
    location = /long { limit_rate 1500; }
  }
}
CONF
exec "$1" -e stderr -p "$prefix" -c nginx.conf
