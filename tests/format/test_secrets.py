"""The rule that finds secrets: what it masks, and what it leaves readable."""

import base64
import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import TraceWriter

from memtrace._native import looks_like_secret
from memtrace._read.secrets import masked
from memtrace._read.trace_file import TraceFile

# Made of parts, so that scanners of repositories do not take them for real ones.
HF = "hf_" + "QkXbTzLmWnRvYcPdGhJsAeUfKoNiBtMxZq"
AWS = "wJalrXUtnFEMI/" + "K7MDENG/bPxRfiCYzq8VtWLmNKEY"
HEX = "3f9a0c41d27be856" * 2

# In these, § stands for a secret that has no telling form.
SOURCE = [
    'connect(host="db", password="§")',
    "connect(password='§', size=3)",
    'connect(passwd = b"§")',
    'PASSWORD: str = "§"',
    'call({"api_key": "§", "n": 3})',
    "call({'apiKey':'§'})",
    'call(headers={"Authorization": "§"})',
    'call(headers={"X-Api-Key": "§"})',
    'call("Authorization: §")',
    'call("Bearer §")',
    'call("Bearer " + "§")',
    'call("password=" + "§")',
    'os.environ["HF_TOKEN"] = "§"',
    'os.environ["OPENAI_KEY"] = "§"',
    'os.getenv("HF_TOKEN", "§")',
    'run(["tool", "--token", "§"])',
    'run("tool --token § --fast")',
    'connect("host=db password=§ user=me")',
    "connect(\"host=db password='§' user=me\")",
    'loads("{\\"api_key\\": \\"§\\"}")',
    'loads(\'{"secret": "§"}\')',
    'read("postgresql://§@db:5432/data")',
    'read("https://data.org/a.npy?sig=§&part=2")',
    'read("https://data.org/a.npy?part=2&access_token=§")',
    'read("https://data.org/a.npy?key=§")',
    'login("§")',
    'get(url, auth=("§", "§"))',
    'HTTPBasicAuth("§", "§")',
    'token = args.token or "§"',
    'password = SecretStr("§")',
    'if token == "§": x = ones(3)',
    'Client(aws_secret_access_key="""§""")',
    'S3(DB_PASS="§")',
    "x = load()  # password: §",
    "x = load()  # it's token='§'",
    '""", password="§")',
    'connect(password="§',
    'connect("bob/§@db:1521/data")',
    'connect("jdbc:oracle:thin:bob/§@//db/data")',
]
HEALTHY_SOURCE = [
    "tokens = tokenizer(text)",
    'tokens = tokenizer("some text", return_tensors="pt")',
    "rows = sorted(rows, key=lambda row: row['size'])",
    'a = np.zeros(n, dtype="float32")',
    'next_token = torch.tensor([n], device="cuda")',
    'token = batch["input_ids"]',
    'load(name, token=token, dtype="f4")',
    'load(name, password=args.password, dtype="f4")',
    'load(pad_token="<pad>", mask_token="[MASK]", eos_token_id=50256)',
    'load(token_file="/etc/token", max_tokens=512)',
    'frame.to_hdf(path, key="results")',
    'frame.sort_values(sort_key="timestamp")',
    'print("token:", token, "of", count)',
    'for token in "abc": x = np.ones(3)',
    "path = hf_hub_download(hf_model_name_or_path, hf_resnet50)",
    "model = Wav2Vec2ConformerForCTC(StableDiffusionXLImg2ImgPipeline)",
    'load("meta-llama/Meta-Llama-3-8B-Instruct-Q4_K_M")',
    'load("/data/S2A_MSIL1C_20170105T013442_N0204_R031_T53NMJ_20170105T013443")',
    'Client("tcp://10.0.0.1:8786"), Client(f"tcp://{host}:{port}")',
    'read("https://data.org:8080/@me/a.npy?part=2&format=npy")',
    'load("org/model@main")',
    'next_token, state = step("cuda"), 0',
    "y = x@self.weight + a@b.T",
    "a = b * 2**20  # ***** größe",
]
ARGUMENTS = [
    "--hf-token=§",
    "--token §",
    "-password §",
    "--db.password=§",
    "--wandb_api_key §",
    "API_KEY=§",
    "PGPASSWORD=§",
    "DB.PASSWORD §",
    "--url=redis://§@cache:6379",
    "https://data.org/a?X-Amz-Signature=§&part=2",
    '--config {"db":{"password":"§"},"n":3}',
    "-c login(token='§');run()",
    "--header=Authorization:§",
    "--notify §",
    "--api-keys § § --batch 8",
]
HEALTHY_ARGUMENTS = [
    "--max-tokens 512 --max_new_tokens=128 --tokenizer gpt2",
    "--eos-token 50256 --pad-token <pad> --token-dropout 0.1",
    "--use-auth-token --batch 8",
    "--token-file /etc/token --key accuracy",
    "-m tool login --fast",
    "secret.py data.npy",
    "/tmp/pytest-of-root/pytest-12/test_a_job_of_two_ranks0/job.py",
    "--shape 1024x1024x1024x3x2x2 --at 20240101T120000Z20240102",
]


def read_back(folder, arguments):
    with TraceWriter(folder) as trace:
        trace.payload("note", "".join(f"argument={word}\0" for word in arguments).encode())
    reader = TraceFile(trace.path)
    list(reader.read())
    return reader.recording.process.command


@pytest.mark.parametrize("line", SOURCE)
@pytest.mark.parametrize("secret", ["hunter2", "swordfish"])
def test_a_named_secret_in_source_is_masked_and_nothing_else(line, secret):
    assert masked(line.replace("§", secret), is_source=True) == line.replace("§", "***")


@pytest.mark.parametrize(
    "line", ['user, password = "§", "§"', '(db.password, port) = "§", 5432', 'token, n = "§", 3']
)
def test_a_secret_among_unpacked_values_is_masked(line):
    assert masked(line.replace("§", "hunter2"), is_source=True) == line.replace("§", "***")


@pytest.mark.parametrize("line", [line for line in SOURCE if "#" not in line])
def test_source_is_masked_as_an_argument_too(tmp_path, line):
    assert "hunter" not in read_back(tmp_path, ["-c", line.replace("§", "hunter2")])[1]


@pytest.mark.parametrize("line", HEALTHY_SOURCE)
def test_healthy_source_stays(line):
    assert masked(line, is_source=True) == line


@pytest.mark.parametrize("line", HEALTHY_SOURCE[:6])
def test_healthy_source_stays_as_an_argument(tmp_path, line):
    assert read_back(tmp_path, ["-c", line]) == ["-c", line]


@pytest.mark.parametrize("command", ARGUMENTS)
def test_a_secret_argument_is_masked(tmp_path, command):
    secret = "ann@example.org" if "notify" in command else "hunter2"
    given = command.replace("§", secret).split()
    assert read_back(tmp_path, given) == command.replace("§", "***").split()


@pytest.mark.parametrize("command", HEALTHY_ARGUMENTS)
def test_healthy_arguments_stay(tmp_path, command):
    assert read_back(tmp_path, command.split()) == command.split()


@pytest.mark.parametrize(
    "secret", ["two words", "a&b,c)", "it's", 'a"b', "p@ss/w#rd", "x(y", "é€é"]
)
def test_an_awkward_password_is_masked_whole(tmp_path, secret):
    given = ["--password", secret, f"--password={secret}"]
    assert read_back(tmp_path, given) == ["--password", "***", "--password=***"]
    assert masked(f"f(password={secret!r}, n=3)", is_source=True).replace('"', "'") == (
        "f(password='***', n=3)"
    )
    if " " not in secret:
        assert masked(f"mysql://me:{secret}@db/data") == "mysql://***@db/data"


@pytest.mark.parametrize(
    "token",
    [HF, AWS, HEX, "AKIA" + "IOSFODNN7EXAMPLE", "sk-" + "proj-abc123", "eyJ" + "hbGciOiJ9.e30.x-y"],
)
def test_a_token_is_known_by_its_form(token):
    assert looks_like_secret(token.encode())
    assert masked(f'load("{token}", 3)', is_source=True) == 'load("***", 3)'


@pytest.mark.parametrize("key", ["token", "password", "hf_model", "layer12_attention_qkv_weight"])
def test_a_name_is_no_token(key):
    assert not looks_like_secret(key.encode())


def test_most_random_tokens_are_known_by_their_form():
    chance = random.Random(1)
    makers = [
        lambda: chance.randbytes(16).hex(),
        lambda: base64.b64encode(chance.randbytes(30)).decode(),
        lambda: base64.urlsafe_b64encode(chance.randbytes(32)).decode(),
        lambda: "".join(chance.choices(string.ascii_letters + string.digits, k=24)),
        lambda: "".join(chance.choices(string.ascii_lowercase + string.digits, k=32)),
    ]
    shares = [sum(looks_like_secret(make().encode()) for _ in range(1000)) for make in makers]
    assert min(shares) >= 950, shares


def test_the_last_word_of_a_cut_text_is_masked(tmp_path):
    (argument,) = read_back(tmp_path, ["x " * 490 + "https://hunter2hunte"])
    assert argument == "x " * 490 + "***"


PIECES = [*"\"'\\=:,()[]{}#@?&/ \n*-é", "token", "password", "--key", "://", "Bearer ", "a.org", HF]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans())
def test_masking_twice_changes_nothing(text, is_source):
    once = masked(text, is_source)
    assert len(once.encode()) <= len(text.encode())
    assert masked(once, is_source) == once
