"""Text for the program that takes token ids: generate.py PROGRAM FOLDER PROMPT [the program's options]"""

import sys
from subprocess import PIPE, Popen

from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

program, folder, prompt, *options = sys.argv[1:] if len(sys.argv) > 3 else sys.exit(__doc__)
tokenizer, stream = AutoTokenizer.from_pretrained(folder), DecodeStream(skip_special_tokens=True)
chat = [{"role": "user", "content": prompt}]
ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True) if tokenizer.chat_template else tokenizer(prompt)
with Popen([program, folder, *options], stdin=PIPE, stdout=PIPE, text=True) as run:
    assert run.stdin and run.stdout
    with run.stdin:
        print(ids["input_ids"], file=run.stdin)
    for line in run.stdout:
        print(stream.step(tokenizer.backend_tokenizer, int(line.split()[1])) or "", end="", flush=True)
print()
sys.exit(run.returncode)
