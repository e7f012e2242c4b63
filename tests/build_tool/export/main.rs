// Uses the binding that docs/export.md shows, on the stub driver.
use llama::{Kernels, Step, Workspace};

fn main() -> Result<(), String> {
    let kernels = Kernels::load()?;
    let memory = vec![0u128; llama::workspace_bytes().div_ceil(16)];
    let address = memory.as_ptr() as u64;
    for width in [4, 9000] {
        let workspace = Workspace { address, bytes: 16 * memory.len(), is_zeroed: 1 };
        let [q, k_cache, v_cache, seq_lens, page_table, out] = [address; 6];
        let step = Step { q, k_cache, v_cache, seq_lens, page_table, out, batch: 2, pages: 9, width };
        if let Err(words) = unsafe { kernels.decode(std::ptr::null_mut(), &step, workspace) } {
            println!("{words}");
        }
    }
    Ok(())
}
