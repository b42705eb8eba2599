# Reads one script a line (Base64 of UTF-8) and answers with its commands as one line of JSON. It runs none of them.
$ErrorActionPreference = 'Stop'
$hole = [string][char]0
$plainNodes = 'ScriptBlockAst', 'NamedBlockAst', 'PipelineAst', 'PipelineChainAst', 'CommandAst', 'CommandParameterAst',
    'StringConstantExpressionAst', 'ConstantExpressionAst', 'MergingRedirectionAst'

function Words($node) {
    switch ($node.GetType().Name) {
        'StringConstantExpressionAst' { $node.Value }
        'ConstantExpressionAst' { $node.Extent.Text }
        'ScriptBlockExpressionAst' { '{}' }
        'ArrayLiteralAst' { foreach ($each in $node.Elements) { Words $each } }
        'CommandParameterAst' {
            if ($node.Argument) { "-$($node.ParameterName):$(Words $node.Argument)" } else { "-$($node.ParameterName)" }
        }
        'ExpandableStringExpressionAst' {
            $text = $node.Value
            foreach ($each in $node.NestedExpressions) { $text = $text.Replace($each.Extent.Text, [string](Words $each)) }
            if ($text -ceq $node.Value) { $hole } else { $text }
        }
        'VariableExpressionAst' {
            $name = $node.VariablePath.UserPath
            if ($name -in 'HOME', 'env:USERPROFILE') { '~' } elseif ($name -eq 'null') { '' } else { $hole }
        }
        default { $hole }
    }
}

function Describe($source) {
    $errors = $null
    $tree = [Management.Automation.Language.Parser]::ParseInput($source, [ref]$null, [ref]$errors)
    if ($errors) { return @{ error = $errors[0].Message } }
    $plain = $true
    $commands = foreach ($node in $tree.FindAll({ $true }, $true)) {
        $kind = $node.GetType().Name
        if ($kind -notin $plainNodes) { $plain = $false }
        switch ($kind) {
            'CommandAst' {
                $line = $node.Parent.PipelineElements
                @{
                    words = @(foreach ($each in $node.CommandElements) { Words $each })
                    piped = [bool]($line -and $line[0] -ne $node)
                    captured = [bool]($line -and $line[-1] -ne $node)
                }
            }
            'FileRedirectionAst' {
                $empties = -not $node.Append -and $node.Parent.Expression.Extent.Text -in '$null', "''", '""'
                if ($node.Location.Extent.Text -ne '$null') { @{ writes = @(Words $node.Location); empties = $empties } }
            }
            'InvokeMemberExpressionAst' {
                $owner = if ($node.Static) { "[$($node.Expression.TypeName.FullName)]::" } else { '.' }
                @{ words = @("$owner$(Words $node.Member)()") + @(foreach ($each in $node.Arguments) { Words $each }) }
            }
            'ConvertExpressionAst' { @{ words = @("[$($node.Type.TypeName.FullName)]()") } }
            'TypeDefinitionAst' { @{ words = @('class', $node.Name) } }
            'AssignmentStatementAst' {
                $path = $node.Left.VariablePath
                if (-not $path -or $path.IsDriveQualified) { @{ words = @('=', $node.Left.Extent.Text) } }
            }
        }
    }
    @{ commands = @($commands); plain = $plain }
}

while ($null -ne ($line = [Console]::In.ReadLine())) {
    try { $answer = Describe ([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($line))) }
    catch { $answer = @{ error = $_.Exception.Message } }
    $json = ConvertTo-Json $answer -Depth 5 -Compress
    [Console]::Out.WriteLine([Convert]::ToBase64String([Text.Encoding]::UTF8.GetBytes($json)))
}
