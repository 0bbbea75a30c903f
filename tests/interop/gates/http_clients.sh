set -e
url=https://localhost:$PORT
test "$(curl -sS --cacert "$CA" -u user:hunter2 -H 'Idempotency-Key: 7' -d a "$url/first?token=hunter2" "$url/second")" = aa
head -c 3000000 /dev/urandom > "$CA.upload"
curl -sS -T "$CA.upload" "http://127.0.0.1:$PORT/upload" | cmp - "$CA.upload"
python3 -c "
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
assert urllib.request.urlopen('https://127.0.0.1:$PORT/python', b'b', context=context).read() == b'b'"
test "$(node -e "fetch('$url/node', {method: 'POST', body: 'c'}).then((reply) => reply.text()).then(console.log)")" = c
test "$(php -r "echo file_get_contents('$url/php', false,
    stream_context_create(['http' => ['method' => 'POST', 'content' => 'd', 'header' => 'Content-Type: text/plain']]));")" = d
