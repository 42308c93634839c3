/// Splits `data` into replies at `~` and into packets at `|`, and gives each packet a valid
/// header. Otherwise the framing would reject nearly every change of length before the code that
/// reads columns and rows.
pub fn encode_replies(data: &[u8]) -> Vec<Vec<u8>> {
    let reply = |reply: &[u8]| {
        let payloads = reply.split(|&byte| byte == b'|').zip(1_usize..);
        payloads
            .flat_map(|(payload, sequence)| encode_packet(sequence as u8, payload))
            .collect()
    };
    data.split(|&byte| byte == b'~').map(reply).collect()
}

fn encode_packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_le_bytes()[..3], &[sequence], payload].concat()
}
