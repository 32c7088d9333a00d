// The functions of tests/guests/rust/blobs.

import { BlobWriter } from "stepbox";
import { readBlob } from "stepbox:files-read";
import { write } from "stepbox:files-write";
import * as reading from "stepbox:http-read";
import * as writing from "stepbox:http-write";
import * as mail from "stepbox:mail";

export function make(text: string, times: number): Blob {
  return new Blob(Array(times).fill(text), { type: "text/plain" });
}

export async function upper(source: Blob): Promise<Blob> {
  const writer = new BlobWriter(source.type);
  const toUpper = new TransformStream<string, string>({ transform: (text, next) => next.enqueue(text.toUpperCase()) });
  await source.stream().pipeThrough(new TextDecoderStream()).pipeThrough(toUpper).pipeTo(new WritableStream(writer));
  return writer.finish();
}

export function part(source: Blob, offset: number, length: number): Promise<string> {
  return source.slice(offset, offset + length).text();
}

export async function count(source: Blob): Promise<number> {
  let size = 0;
  try {
    for await (const chunk of source.stream()) size += chunk.length;
  } catch {}
  return size;
}

export async function download(url: string): Promise<Blob> {
  return (await reading.download(url)).blob();
}

export async function send(url: string, source: Blob): Promise<void> {
  await fetch(url, { method: "PUT", body: source });
  const form = new FormData();
  form.append("note", "hi");
  form.append("file", source, "a.txt");
  await writing.download(url, { method: "POST", body: form });
  mail.send("ops@example.com", "s", "b", [new File([source], "a.txt", source)]);
}

export function copy(origin: string, target: string): Blob {
  const blob = readBlob(origin);
  write(target, blob);
  return blob;
}

export function unannotated() {
  return new Blob(["lost"]);
}
