//! Uses blobs through the template's helpers.

#[path = "../../../../../host/cli/templates/rust/src/blobs.rs"]
mod blobs;

wit_bindgen::generate!({ path: ["../../../../wit", "wit"], world: "test:blobs/step", generate_all });

use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};

use stepbox::host;
use stepbox::host::http_types::{Content, FormValue};
use stepbox::host::types::Attachment;

struct Step;

impl Guest for Step {
    fn make(text: String, times: u32) -> Result<Blob, Failure> {
        let mut writer = blobs::Writer::create("text/plain")?;
        for _ in 0..times {
            writer.write_all(text.as_bytes())?;
        }
        writer.finish()
    }

    fn upper(source: Blob) -> Result<Blob, Failure> {
        let mut writer = blobs::Writer::create(&source.media_type)?;
        for line in blobs::open(&source).lines() {
            writeln!(writer, "{}", line?.to_uppercase())?;
        }
        writer.finish()
    }

    fn part(source: Blob, offset: u32, length: u32) -> Result<String, Failure> {
        let mut reader = blobs::open(&source);
        reader.seek(SeekFrom::Start(offset.into()))?;
        Ok(io::read_to_string(reader.take(length.into()))?)
    }

    fn count(source: Blob) -> u32 {
        let reader = host::blobs::Reader::new(&source);
        let lengths = std::iter::repeat_with(|| reader.read(u32::MAX).unwrap_or_default().len() as u32);
        lengths.take_while(|length| *length > 0).sum()
    }

    fn download(url: String) -> Result<Blob, Failure> {
        Ok(host::http_read::download(&url, &[])?.body)
    }

    fn send(url: String, source: Blob) -> Result<(), Failure> {
        let file = Attachment { name: "a.txt".into(), content: source.clone() };
        host::http_write::upload("PUT", &url, &[], &Content::Stored(source))?;
        let form = vec![("note".into(), FormValue::Text("hi".into())), ("file".into(), FormValue::File(file.clone()))];
        host::http_write::download("POST", &url, &[], &Content::Multipart(form))?;
        host::mail::send_with_attachments(&["ops@example.com".into()], "s", "b", &[file])
    }

    fn copy(origin: String, target: String) -> Result<Blob, Failure> {
        let blob = host::files_read::read_blob(&origin)?;
        host::files_write::write_blob(&target, &blob)?;
        Ok(blob)
    }

    fn forge(digest: String, size: u64) -> Blob {
        Blob { digest, size, media_type: "text/plain".into() }
    }

    fn peek(digest: String, size: u64) -> Result<Vec<u8>, Failure> {
        host::blobs::read_range(&Self::forge(digest, size), 0, 10)
    }

    fn make_and_fail(text: String) -> Result<Blob, Failure> {
        Self::make(text.clone(), 1)?;
        let mut unfinished = blobs::Writer::create("")?;
        unfinished.write_all(&vec![0; 5 << 20])?;
        Err(io::Error::other(text).into())
    }
}

export!(Step);
